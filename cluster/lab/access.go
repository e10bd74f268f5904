package lab

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/moby/sys/atomicwriter"

	"kiln/cluster/vm"
	"kiln/internal/kube"
	"kiln/internal/layout"
)

const pollInterval = 3 * time.Second

func (l *Lab) keyFile() string { return filepath.Join(l.Dir, "id_ed25519") }

// SSHConfig is the file that lets `ssh -F` reach each node by name.
func (l *Lab) SSHConfig() string { return filepath.Join(l.Dir, "ssh_config") }

// Kubeconfig is the file that WaitReady writes.
func (l *Lab) Kubeconfig() string { return filepath.Join(l.Dir, "kubeconfig") }

func writePrivate(file string, data []byte) error { return atomicwriter.WriteFile(file, data, 0o600) }

// sshText keeps a path whole in ssh_config, where % starts a token.
var sshText = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%")

func (l *Lab) writeSSHConfig() error {
	var config []byte
	for i, machine := range l.machines {
		config = fmt.Appendf(config, "Host %s\n  Port %d\n  HostKeyAlias %[1]s\n", nodeName(i), machine.SSHPort)
	}
	config = fmt.Appendf(config, `Host *
  HostName 127.0.0.1
  User %s
  IdentityFile "%s"
  IdentitiesOnly yes
  UserKnownHostsFile "%s"
  StrictHostKeyChecking accept-new
`, layout.LoginUser, sshText.Replace(l.keyFile()), sshText.Replace(filepath.Join(l.Dir, "known_hosts")))
	return writePrivate(l.SSHConfig(), config)
}

// poll calls try until it succeeds or ctx ends.
func poll[T any](ctx context.Context, try func() (T, error)) (T, error) {
	return backoff.Retry(ctx, try, backoff.WithBackOff(backoff.NewConstantBackOff(pollInterval)), backoff.WithMaxElapsedTime(0))
}

// WaitSSH waits until the first node lets its owner in.
func (l *Lab) WaitSSH(ctx context.Context) error {
	defer l.Progress.Start("Waiting for SSH", 0).End()
	_, err := poll(ctx, func() (string, error) {
		return withShell(l, func(shell *vm.Shell) (string, error) { return shell.HostKey, nil })
	})
	return err
}

func withShell[T any](l *Lab, use func(*vm.Shell) (T, error)) (none T, _ error) {
	shell, err := l.machines[0].Login(l.key)
	if err != nil {
		return none, err
	}
	defer shell.Close()
	return use(shell)
}

// WaitReady writes the first node's kubeconfig, and waits until every node is Ready.
func (l *Lab) WaitReady(ctx context.Context) error {
	defer l.Progress.Start("Waiting for k3s", 0).End()
	config, err := poll(ctx, func() ([]byte, error) {
		return withShell(l, func(shell *vm.Shell) ([]byte, error) { return l.machines[0].Kubeconfig(ctx, shell) })
	})
	if err != nil {
		return err
	}
	if err := writePrivate(l.Kubeconfig(), config); err != nil {
		return err
	}
	client, err := kube.Open(l.Kubeconfig())
	if err != nil {
		return err
	}
	defer client.Close()
	_, err = poll(ctx, func() (nodes kube.List[kube.Node], err error) {
		if err := client.Get(ctx, "/api/v1/nodes", &nodes); err != nil {
			return nodes, err
		}
		ready := slices.DeleteFunc(nodes.Items, func(node kube.Node) bool { ok, _ := node.Ready(); return !ok })
		if len(ready) < l.Nodes {
			err = fmt.Errorf("%d of %d nodes are Ready", len(ready), l.Nodes)
		}
		return nodes, err
	})
	return err
}
