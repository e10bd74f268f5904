package local

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/atomicwriter"

	"kiln/cluster/vm"
	"kiln/internal/kube"
	"kiln/internal/layout"
)

const pollInterval = 3 * time.Second

// Access names the files that reach running VMs.
type Access struct {
	// SSHConfig lets `ssh -F` reach the nodes by name, and First is the name of the first.
	SSHConfig, First string
	// Kubeconfig is empty if the config makes the VM an agent.
	Kubeconfig string
}

func (c *cluster) keyFile() string   { return filepath.Join(c.Dir, "id_ed25519") }
func (c *cluster) sshConfig() string { return filepath.Join(c.Dir, "ssh_config") }

func writePrivate(file string, data []byte) error { return atomicwriter.WriteFile(file, data, 0o600) }

// sshText keeps a path whole in ssh_config, where % starts a token.
var sshText = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%")

func (c *cluster) writeSSHConfig() error {
	var config, knownHosts []byte
	for i, machine := range c.machines {
		config = fmt.Appendf(config, "Host %s\n  Port %d\n  HostKeyAlias %[1]s\n", c.name(i), machine.SSHPort)
	}
	for _, m := range c.members {
		_, key := c.Secrets.HostKey(m.Node.Name)
		knownHosts = fmt.Appendf(knownHosts, "%s %s\n", m.Node.Name, key)
	}
	if knownHosts != nil {
		if err := writePrivate(filepath.Join(c.Dir, "known_hosts"), knownHosts); err != nil {
			return err
		}
	}
	config = fmt.Appendf(config, `Host *
  HostName 127.0.0.1
  User %s
  IdentityFile "%s"
  IdentitiesOnly yes
  UserKnownHostsFile "%s"
  StrictHostKeyChecking accept-new
`, layout.LoginUser, sshText.Replace(c.keyFile()), sshText.Replace(filepath.Join(c.Dir, "known_hosts")))
	return writePrivate(c.sshConfig(), config)
}

// announce calls Ready once the first node lets its owner in and, if that is a server, every node is Ready.
func (c *cluster) announce(ctx context.Context) error {
	access := Access{SSHConfig: c.sshConfig(), First: c.name(0)}
	err := c.waitFor(ctx, "SSH", func() error { return c.withShell(func(*vm.Shell) error { return nil }) })
	if err == nil && c.hasServer {
		c.report.Printf("SSH is up: ssh -F %s %s", access.SSHConfig, access.First)
		access.Kubeconfig = filepath.Join(c.Dir, "kubeconfig")
		err = c.waitReady(ctx, access.Kubeconfig)
	}
	if err == nil && c.Ready != nil {
		c.Ready(access)
	}
	return err
}

// waitFor calls try until it succeeds or ctx ends.
func (c *cluster) waitFor(ctx context.Context, what string, try func() error) error {
	defer c.report.Start("Waiting for "+what, 0).End()
	for try() != nil {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pollInterval):
		}
	}
	return nil
}

func (c *cluster) withShell(use func(*vm.Shell) error) error {
	shell, err := c.machines[0].Login(c.key)
	if err != nil {
		return err
	}
	defer shell.Close()
	return use(shell)
}

// waitReady writes the first node's kubeconfig to a file, and waits until every node is Ready.
func (c *cluster) waitReady(ctx context.Context, kubeconfig string) error {
	var text []byte
	read := func(shell *vm.Shell) (err error) {
		text, err = c.machines[0].Kubeconfig(ctx, shell)
		return err
	}
	if err := c.waitFor(ctx, string(c.Machine.Distribution.Name), func() error { return c.withShell(read) }); err != nil {
		return err
	}
	if err := writePrivate(kubeconfig, text); err != nil {
		return err
	}
	client, err := kube.Open(kubeconfig)
	if err != nil {
		return err
	}
	defer client.Close()
	return c.waitFor(ctx, "the nodes to be Ready", func() error {
		var nodes kube.List[kube.Node]
		if err := client.Get(ctx, "/api/v1/nodes", &nodes); err != nil {
			return err
		}
		ready := slices.DeleteFunc(nodes.Items, func(node kube.Node) bool { ok, _ := node.Ready(); return !ok })
		if len(ready) < c.Nodes {
			return fmt.Errorf("%d of %d nodes are Ready", len(ready), c.Nodes)
		}
		return nil
	})
}
