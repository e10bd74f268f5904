package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"kiln/cluster/file"
	"kiln/cluster/secrets"
	"kiln/internal/cli"
	"kiln/internal/diag"
)

// clusterFlags name a cluster file and the key to its secrets.
type clusterFlags struct {
	path, identity string
}

func (f *clusterFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.path, "cluster", file.Default, "the cluster `FILE`")
	cmd.Flags().StringVar(&f.identity, "identity", "",
		"the private key `FILE` that opens its secrets (default: $KILN_IDENTITY, or the keys in ~/.ssh)")
}

// load reads the cluster file and the user's keys. It asks for a passphrase only when a key is used.
func (f *clusterFlags) load(cmd *cobra.Command) (*file.Cluster, *secrets.Keyring, error) {
	c, err := file.Load(f.path)
	if err != nil {
		return nil, nil, err
	}
	keys, err := f.keyring(askPassphrase(cmd))
	return c, keys, err
}

func (f *clusterFlags) keyring(ask secrets.Passphrase) (*secrets.Keyring, error) {
	return secrets.LoadKeyring(cmp.Or(f.identity, os.Getenv("KILN_IDENTITY")), ask)
}

// open returns the secrets for a command that sets nodes up, and so makes those of a new cluster.
func (f *clusterFlags) open(cmd *cobra.Command, c *file.Cluster) (*secrets.Secrets, error) {
	keys, err := f.keyring(askPassphrase(cmd))
	if err != nil {
		return nil, err
	}
	kept, written, err := c.EnsureSecrets(keys)
	if err == nil && written {
		fmt.Fprintln(cmd.ErrOrStderr(), diag.Printable(fmt.Sprintf(
			"Wrote %s, which only the cluster's owners can read. Commit it with %s.", c.SecretsPath(), c.Path)))
	}
	return kept, err
}

// peek is open for a command that shows no secret. It writes nothing, asks nothing, and needs no key.
func (f *clusterFlags) peek(c *file.Cluster) (*secrets.Secrets, error) {
	keys, err := f.keyring(nil)
	if err != nil {
		return nil, err
	}
	kept, err := c.OpenSecrets(keys)
	if errors.Is(err, file.ErrNoSecrets) || errors.Is(err, secrets.ErrLocked) {
		return c.StandIns(), nil
	}
	return kept, err
}

// nodeFlags name one node of a cluster file, in place of a cloud-config.
type nodeFlags struct {
	clusterFlags
	node string
}

func (f *nodeFlags) add(cmd *cobra.Command) {
	f.clusterFlags.add(cmd)
	cmd.Flags().StringVar(&f.node, "node", "", "take the config of this `NODE` of the cluster file")
}

// derive returns the node's config, or nil if no node is named. With masked, its secrets may be stand-ins.
func (f *nodeFlags) derive(cmd *cobra.Command, masked bool) (*file.Config, error) {
	if f.node == "" {
		if cmd.Flags().Changed("cluster") || cmd.Flags().Changed("node") {
			return nil, cli.Usagef("name a node of %s with --node", f.path)
		}
		return nil, nil
	}
	c, err := file.Load(f.path)
	if err != nil {
		return nil, err
	}
	n, err := c.Node(f.node)
	if err != nil {
		return nil, err
	}
	var kept *secrets.Secrets
	if masked {
		kept, err = f.peek(c)
	} else {
		kept, err = f.open(cmd, c)
	}
	if err != nil {
		return nil, err
	}
	return c.Derive(n, kept)
}

func askPassphrase(cmd *cobra.Command) secrets.Passphrase {
	return func(key string) ([]byte, error) {
		terminal := int(os.Stdin.Fd())
		state, err := term.GetState(terminal)
		if err != nil {
			return nil, errors.New("there is no terminal to ask on; name a key that has none with --identity")
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "Passphrase for %s: ", diag.Printable(key))
		defer fmt.Fprintln(cmd.ErrOrStderr())
		var passphrase []byte
		typed := make(chan error, 1)
		go func() {
			var err error
			passphrase, err = term.ReadPassword(terminal)
			typed <- err
		}()
		select {
		case err := <-typed:
			return passphrase, err
		case <-cmd.Context().Done():
			return nil, errors.Join(cmd.Context().Err(), term.Restore(terminal, state))
		}
	}
}
