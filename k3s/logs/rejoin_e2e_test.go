//go:build e2e && linux

package logs

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"kiln/e2e/k3stest"
	"kiln/k3s"
)

const joinToken = "hunter2hunter2"

// awaitRemedy waits for the command that status would print, and runs it on a server.
func awaitRemedy(t *testing.T, server, node *k3stest.Server) {
	t.Helper()
	k3stest.Eventually(t, 2*time.Minute, func() error {
		for _, read := range []func(string, *k3s.Config, string) string{JoinError, LastError} {
			if _, command, found := strings.Cut(read(node.Log(), config(""), node.Name), ": kubectl "); found {
				_, err := server.Kubectl(strings.Fields(command)...)
				return err
			}
		}
		return errors.New("no command is offered")
	})
}

// register stands in for a kubelet, which the sandbox does not run.
func register(t *testing.T, server *k3stest.Server, metadata string) {
	t.Helper()
	server.WriteFile("/etc/rancher/node.yaml", "{apiVersion: v1, kind: Node, metadata: "+metadata+"}")
	if _, err := server.Kubectl("create", "--validate=false", "-f", server.Path("/etc/rancher/node.yaml")); err != nil {
		t.Fatal(err)
	}
}

func TestResetNodesRejoin(t *testing.T) {
	network := k3stest.NewNetwork(t)
	first := network.Server("first")
	first.Start("--cluster-init", "--token", joinToken)
	first.WaitReady()
	hasCluster := func(node *k3stest.Server) bool { return config("").HasCluster(node.Root) }
	if !hasCluster(first) {
		t.Error("the first server has no cluster")
	}

	t.Run("agent", func(t *testing.T) {
		start := func(token string) *k3stest.Server {
			agent := network.Server("agent")
			// An address of the wrong family ends it once it is let in, before it sets up the machine.
			agent.Run("agent", "--server", first.URL(), "--token", token, "--node-ip", "2001:db8::1")
			return agent
		}
		awaitJoin := func(agent *k3stest.Server) {
			k3stest.Eventually(t, time.Minute, func() error {
				if !hasCluster(agent) {
					return errors.New("the agent has not joined")
				}
				return nil
			})
			agent.Kill()
		}
		mistaken := start("wrong-tokn")
		k3stest.Eventually(t, time.Minute, func() error {
			if said := JoinError(mistaken.Log(), config(""), mistaken.Name); !strings.Contains(said, "authorized") {
				return fmt.Errorf("status would say %q", said)
			}
			return nil
		})
		if mistaken.Kill(); hasCluster(mistaken) {
			t.Error("a wrong token has fixed the settings")
		}

		awaitJoin(start(joinToken))
		register(t, first, "{name: agent}")
		reset := start(joinToken)
		awaitRemedy(t, first, reset)
		awaitJoin(reset)
	})

	t.Run("etcd member", func(t *testing.T) {
		join := []string{"--server", first.URL(), "--token", joinToken, "--disable-scheduler", "--disable-controller-manager"}
		var old *k3stest.Server
		for _, name := range []string{"second", "third"} {
			old = network.Server(name)
			old.Restart(join...)
		}
		member, err := os.ReadFile(old.DataDir + "/server/db/etcd/name")
		if err != nil {
			t.Fatal(err)
		}
		register(t, first, fmt.Sprintf("{name: third, labels: {node-role.kubernetes.io/etcd: 'true'}, annotations: "+
			"{etcd.k3s.cattle.io/node-name: %s, etcd.k3s.cattle.io/node-address: %s}}", member, old.IP))
		old.Kill()
		if err := os.RemoveAll(old.DataDir); err != nil {
			t.Fatal(err)
		}
		old.Start(join...)
		awaitRemedy(t, first, old)
		old.Restart(join...)
	})

	if said := JoinError(first.Log(), config(""), first.Name); strings.Contains(said, "reset") {
		t.Errorf("status would say %q of a sound member", said)
	}
	first.Kill()
	if err := os.RemoveAll(first.DataDir); err != nil {
		t.Fatal(err)
	}
	first.Start("--cluster-init", "--token", joinToken)
	k3stest.Eventually(t, time.Minute, func() error {
		if said := JoinError(first.Log(), config(""), first.Name); !strings.Contains(said, "a cluster of its own") {
			return fmt.Errorf("status would say %q of the first server", said)
		}
		return nil
	})
}
