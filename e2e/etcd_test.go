//go:build e2e && linux

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"kiln/e2e/k3stest"
	"kiln/k3s"
)

// copyExample copies the cluster file of examples/ha, less its virtual IP, which takes a kiln-node to hold.
func copyExample(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("../examples/ha/cluster.yaml")
	check(t, err)
	dir := t.TempDir()
	text = regexp.MustCompile(`(?m)^vip: .*`).ReplaceAll(text, []byte("config: login.yaml\nserverConfig: servers.yaml"))
	check(t, errors.Join(
		os.WriteFile(filepath.Join(dir, "cluster.yaml"), text, 0o600),
		os.WriteFile(filepath.Join(dir, "login.yaml"), []byte("ssh_authorized_keys: [github:example]"), 0o600),
		os.WriteFile(filepath.Join(dir, "servers.yaml"), []byte("k3s: {args: [--secrets-encryption]}"), 0o600),
		exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(dir, "key")).Run(),
	))
	return dir
}

// translateExample returns what a node of that copy gives k3s.
func translateExample(t *testing.T, dir, name string) (args []string, dropins map[string]string) {
	t.Helper()
	var plan struct {
		Args    []string
		Dropins map[string]string
	}
	out := kiln(t, "translate", "--json", "--strict", "--show-secrets", "--spec", "../examples/ha/kiln.yaml",
		"--cluster", filepath.Join(dir, "cluster.yaml"), "--identity", filepath.Join(dir, "key"), "--node", name)
	check(t, json.Unmarshal([]byte(out), &plan))
	return plan.Args, plan.Dropins
}

func TestEtcdClusterComesBack(t *testing.T) {
	dir := copyExample(t)
	if args, _ := translateExample(t, dir, "a1"); fmt.Sprint(args) != "[agent]" {
		t.Errorf("the agent runs k3s %s", args)
	}

	// The network hands out the example's addresses, in order.
	network := k3stest.NewNetwork(t)
	var servers []*k3stest.Server
	start := map[*k3stest.Server]func(){}
	for i := range 3 {
		s := network.Server(fmt.Sprint("s", i+1))
		args, dropins := translateExample(t, dir, s.Name)
		for name, text := range dropins {
			s.WriteFile(k3s.K3s.DropinDir()+"/"+name, text)
		}
		// A kubelet needs a machine of its own.
		start[s] = func() { s.Run(append(args, "--disable-agent")...) }
		servers = append(servers, s)
	}
	// A first server that finds its peers' cluster has both settings, and must join.
	servers[2].WriteFile(k3s.K3s.DropinDir()+"/40-first.yaml", "cluster-init: true\n")
	waitsUnseen(t, servers[1], start[servers[1]])
	began := time.Now()
	for _, s := range servers {
		start[s]()
		s.WaitReady()
		_, err := os.Stat(s.Path("/var/lib/rancher/k3s/server/db/etcd/member/wal"))
		check(t, err)
	}
	t.Logf("formed after %s", time.Since(began).Round(time.Second))
	writeSecret(t, servers[2], "before")
	readSecrets(t, servers, "before")

	var killed sync.WaitGroup
	for _, s := range servers {
		killed.Go(s.Kill)
	}
	killed.Wait()
	began = time.Now()
	for _, s := range servers {
		start[s]()
	}
	for _, s := range servers {
		s.WaitReady()
	}
	t.Logf("back after %s", time.Since(began).Round(time.Second))
	readSecrets(t, servers, "before")

	// Only if both joiners vote is there a quorum without the first.
	servers[0].Kill()
	writeSecret(t, servers[1], "after")
	readSecrets(t, servers[1:], "after")
}

// waitsUnseen starts a server before the one that it joins, which must not take it for a cluster.
func waitsUnseen(t *testing.T, s *k3stest.Server, start func()) {
	t.Helper()
	defer s.Kill()
	start()
	for end := time.Now().Add(15 * time.Second); s.Running() && time.Now().Before(end); time.Sleep(time.Second / 10) {
		if conn, err := s.Dial(t.Context(), "tcp", s.IP+":6443"); err == nil {
			check(t, conn.Close())
			t.Fatal("a server that has not joined answers its peers")
		}
	}
	if new(k3s.Config).HasCluster(s.Root) || !strings.Contains(s.Log(), "/cacerts") {
		t.Fatal("a server that has not joined has a cluster's files, or has not tried to join")
	}
}

// writeSecret stores a secret, which other servers can read only if they share the encryption key too.
func writeSecret(t *testing.T, s *k3stest.Server, name string) {
	t.Helper()
	eventually(t, s.Name+" stores a secret", time.Minute, func() error {
		_, err := s.Kubectl("--request-timeout=10s", "create", "secret", "generic", name, "--from-literal=key=value")
		if err != nil && holds("already exists")(err.Error(), nil) == nil {
			return nil
		}
		return err
	})
}

func readSecrets(t *testing.T, servers []*k3stest.Server, name string) {
	t.Helper()
	for _, s := range servers {
		eventually(t, s.Name+" reads the secret", time.Minute, func() error {
			const decoded = "go-template={{.data.key | base64decode}}"
			return holds("value")(s.Kubectl("--request-timeout=10s", "get", "secret", name, "-o", decoded))
		})
	}
}
