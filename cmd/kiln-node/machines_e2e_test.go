//go:build e2e && linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"mvdan.cc/sh/v3/shell"

	clusterbackup "kiln/cluster/backup"
	"kiln/cluster/desk"
	"kiln/cluster/file"
	"kiln/cluster/remote"
	"kiln/cluster/remote/sshtest"
	"kiln/cluster/secrets"
	"kiln/e2e/k3stest"
	"kiln/internal/backup"
	"kiln/internal/cli"
	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/internal/progress"
	"kiln/internal/store"
	"kiln/k3s"
	"kiln/k3s/resolve"
	"kiln/overlay/node"
	"kiln/overlay/node/service"
	"kiln/overlay/node/supervisor"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// site is a desk with the real ssh, and machines with the real kiln-node and k3s. Only systemd is played.
type site struct {
	clusterbackup.Cluster
	t       *testing.T
	desk    *sshtest.Desk
	network *k3stest.Network
}

func newSite(t *testing.T) *site {
	s := &site{t: t, desk: sshtest.NewDesk(t), network: k3stest.NewNetwork(t)}
	s.Cluster = clusterbackup.Cluster{
		Cluster: &desk.Cluster{
			File: &file.Cluster{Name: "home"}, Secrets: &secrets.Secrets{Owners: []string{sshtest.Public(s.desk.Key)}},
		},
		Keys: must(backup.ReadIdentities(s.desk.KeyFile)), Progress: progress.New(t.Output()),
	}
	return s
}

type realNode struct {
	*k3stest.Server
	t      *testing.T
	text   string
	config *k3s.Config
	// cutReset kills k3s once, while it restores a snapshot.
	cutReset bool
}

// lean leaves out what takes time, and has no part in a backup.
const lean = "disable-agent: true\ndisable-scheduler: true\ndisable-controller-manager: true\n" +
	"disable-cloud-controller: true\ndisable-helm-controller: true\nsecrets-encryption: true\n"

func (s *site) add(name, config string) *realNode {
	n := &realNode{Server: s.network.Server(name), t: s.t, text: config}
	role := k3s.Server
	if !strings.Contains(config, lean) {
		role = k3s.Agent
	}
	n.config = resolve.Config(k3s.Input{Files: []k3s.File{{Path: k3s.K3s.ConfigFile(), Data: []byte(config)}}})
	n.config.Role = role
	n.flash()
	key, _ := sshtest.NewKey(s.t)
	listener := sshtest.Listen(s.t, "127.0.0.1:0")
	go (&sshtest.Server{
		HostKey: func() ssh.Signer { return key }, AuthorizedKeys: func() string { return s.Secrets.Owners[0] }, Exec: n.exec,
	}).Serve(listener)
	s.desk.Alias(name, listener)
	conn := must(remote.Route(s.t.Context(), s.desk.Config, name, name))
	conn.HostKey = sshtest.Public(key)
	s.File.Nodes = append(s.File.Nodes, &file.Node{Name: name, Role: role})
	s.Nodes = append(s.Nodes, &desk.Node{Node: s.File.Nodes[len(s.Nodes)], Conn: conn})
	return n
}

// flash gives the machine a blank disk with its config.
func (n *realNode) flash() {
	n.Kill()
	image := &manifest.Manifest{Format: manifest.Format}
	image.K3s.Version = "v1.35.1+k3s1"
	if err := errors.Join(os.RemoveAll(n.Path("/var")), os.RemoveAll(n.Path("/etc")), os.MkdirAll(n.DataDir, 0o755),
		store.Save(n.Path(layout.StateDir+"/k3s.json"),
			map[string]*supervisor.Setup{"current": supervisor.NewSetup(n.config, n.Name, nil)}),
	); err != nil {
		n.t.Fatal(err)
	}
	n.WriteFile(layout.ManifestFile, string(must(json.Marshal(image))))
	n.WriteFile(layout.BootFile, "{}")
	n.WriteFile(k3s.K3s.ConfigFile(), n.text)
}

func (n *realNode) exec(line string, stdin io.Reader, stdout, stderr io.Writer) int {
	sudo := must(shell.Fields(line, nil))
	argv := must(shell.Fields(sudo[len(sudo)-1], nil))
	if argv[0] == layout.NodeProgram {
		return n.kilnNode(stdin, stdout, stderr, argv[1:]...)
	}
	if _, err := n.output(n.t.Context(), argv...); err != nil {
		fmt.Fprintln(stderr, err)
		return 1
	}
	return 0
}

func (n *realNode) kilnNode(stdin io.Reader, stdout, stderr io.Writer, args ...string) int {
	root := rootCommand(node.Machine{
		Root: n.Root, Privileged: true, Output: n.output, Dial: n.Dial,
		Unit: func(context.Context) (service.Unit, error) { return service.Unit{Active: n.up() == nil}, nil },
	})
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	// No step takes this long, and a k3s that does not come up would be given ten minutes.
	ctx, cancel := context.WithTimeout(n.t.Context(), 90*time.Second)
	defer cancel()
	return cli.Run(ctx, root)
}

func (n *realNode) output(_ context.Context, argv ...string) ([]byte, error) {
	switch {
	case argv[0] == "env":
		n.Run(argv[slices.Index(argv, k3s.K3s.Program())+1:]...)
		k3stest.Eventually(n.t, time.Minute, func() error {
			if n.cutReset && strings.Contains(n.Log(), "Starting etcd for new cluster") {
				n.cutReset = false
				n.Kill()
			}
			if n.Running() {
				return errors.New("k3s is still restoring")
			}
			return nil
		})
		return []byte(n.Log()), nil
	case argv[1] == "show":
		return nil, nil
	case argv[1] == "stop":
		n.Kill() // the harder case: nothing is folded into the datastore first
		return nil, nil
	}
	return nil, n.start()
}

// start is what k3s's unit does.
func (n *realNode) start() error {
	var said strings.Builder
	if n.kilnNode(nil, &said, &said, "settle-restore") != 0 {
		return errors.New(said.String())
	}
	if !n.Running() {
		n.Run(string(n.config.Role))
	}
	return nil
}

// up returns nil if k3s has told systemd that it is ready, or if a server has let an agent in.
func (n *realNode) up() error {
	if n.config.Role == k3s.Agent && n.config.HasCluster(n.Root) ||
		n.Running() && strings.Contains(n.Log(), "k3s is up and running") {
		return nil
	}
	return fmt.Errorf("k3s is not up on %s", n.Name)
}

func (n *realNode) boot() {
	n.t.Helper()
	if err := n.start(); err != nil {
		n.t.Fatal(err)
	}
	k3stest.Eventually(n.t, 90*time.Second, n.up)
}
