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
