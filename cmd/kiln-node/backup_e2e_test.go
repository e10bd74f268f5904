//go:build e2e && linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clusterbackup "kiln/cluster/backup"
	"kiln/e2e/k3stest"
	"kiln/internal/kube"
)

const secretsPath = "/api/v1/namespaces/kube-system/secrets"

func create(ctx context.Context, client *kube.Client, name string) error {
	return client.Create(ctx, secretsPath, map[string]any{
		"metadata":   map[string]any{"name": name, "labels": map[string]string{"test": "backup"}},
		"stringData": map[string]string{"value": strings.Repeat(name, 500)},
	})
}

// past is what a cluster held when it was backed up.
type past struct {
	file       string
	kubeconfig []byte
	// before is how many objects there were when the backup began, and after when it had ended.
	before, after int
}

// backUp does so while a client makes the Secrets n-0, n-1 and so on.
func (s *site) backUp(n *realNode) past {
	client, p := n.Client(), past{kubeconfig: must(os.ReadFile(n.Kubeconfig()))}
	var made atomic.Int64
	var writer sync.WaitGroup
	ctx, stop := context.WithCancel(s.t.Context())
	defer writer.Wait()
	defer stop()
	writer.Go(func() {
		for ; ctx.Err() == nil; made.Add(1) {
			if err := create(ctx, client, fmt.Sprint("n-", made.Load())); err != nil && ctx.Err() == nil {
				s.t.Errorf("a write has failed: %v", err)
				return
			}
		}
	})
	await := func(count int) {
		k3stest.Eventually(s.t, time.Minute, func() error {
			if int(made.Load()) < count {
				return errors.New("the writer is stuck")
			}
			return nil
		})
	}
	await(50)
	p.before = int(made.Load())
	var err error
	if p.file, err = s.Fetch(ctx, s.t.TempDir()+"/", false); err != nil {
		s.t.Fatal(err)
	}
	p.after = int(made.Load()) + 1
	await(p.after + 5)
	return p
}

// expect checks that the old kubeconfig finds all objects up to one moment of the backup, and no other.
func (p past) expect(t *testing.T, n *realNode) {
	t.Helper()
	client := must(kube.Parse("kubeconfig", p.kubeconfig, n.Dial))
	defer client.Close()
	var list kube.List[struct {
		Metadata struct{ Name string }
		Data     struct{ Value []byte }
	}]
	k3stest.Eventually(t, 30*time.Second, func() error {
		return client.Get(t.Context(), secretsPath+"?labelSelector=test", &list)
	})
	values := map[string]string{}
	for _, item := range list.Items {
		values[item.Metadata.Name] = string(item.Data.Value)
	}
	for i := range len(values) {
		if name := fmt.Sprint("n-", i); values[name] != strings.Repeat(name, 500) {
			t.Fatalf("%s lacks %s", n.Name, name)
		}
	}
	t.Logf("%s has %d objects; the backup began at %d and ended by %d", n.Name, len(values), p.before, p.after)
	if len(values) < p.before || len(values) > p.after {
		t.Fail()
	}
}

func (s *site) restore(file string) error {
	return s.Restore(s.t.Context(), clusterbackup.Request{File: file, Confirm: func(string) error { return nil }})
}

// bootBlank has a blank server start a cluster of its own, with one object.
func bootBlank(t *testing.T, n *realNode) (stillThere func()) {
	n.boot()
	client := n.Client()
	if err := create(t.Context(), client, "since"); err != nil {
		t.Fatal(err)
	}
	return func() {
		t.Helper()
		k3stest.Eventually(t, time.Minute, func() error { return client.Get(t.Context(), secretsPath+"/since", nil) })
	}
}

// obstacle is told the name for what a restore keeps, and blocks it in one of the folders.
type obstacle struct{ dir, name string }

func (o *obstacle) Write(p []byte) (int, error) {
	o.name = strings.TrimSpace(string(p))
	return len(p), os.WriteFile(filepath.Join(o.dir, o.name), nil, 0o600)
}

func TestSQLiteIsRestoredOntoABlankDisk(t *testing.T) {
	s := newSite(t)
	// The token is k3s's own, and is lost with the disk.
	s1 := s.add("s1", lean)
	s1.boot()
	old := s.backUp(s1)
	s1.flash()
	stillThere := bootBlank(t, s1)

	plain := must(exec.Command("age", "-d", "-i", s.desk.KeyFile, old.file).Output())
	var said strings.Builder
	if s1.kilnNode(bytes.NewReader(plain[:len(plain)-9]), &said, &said, "restore", "--yes", "-") != 1 ||
		!strings.Contains(said.String(), "damaged") {
		t.Errorf("a damaged backup: %s", &said)
	}
	stillThere()

	// This ends the restore with the new datastore in place, and the old certificates.
	cut := &obstacle{dir: s1.Path(s1.config.ServerDir())}
	if s1.kilnNode(bytes.NewReader(plain), cut, &said, "restore", "--yes", "-") != 1 || s1.Running() {
		t.Fatalf("k3s was started on a half-made restore: %s", &said)
	}
	if err := os.Remove(filepath.Join(cut.dir, cut.name)); err != nil {
		t.Fatal(err)
	}
	s1.boot()
	old.expect(t, s1)

	if s1.kilnNode(nil, &said, &said, "restore", "--yes", "--undo", cut.name) != 0 {
		t.Fatal(&said)
	}
	stillThere()

	if err := s.restore(old.file); err != nil {
		t.Fatal(err)
	}
	old.expect(t, s1)
	s1.Kill()
	s1.boot()
	old.expect(t, s1)
}

func TestEtcdIsRestoredOntoBlankDisks(t *testing.T) {
	s := newSite(t)
	const tokens = "token: for-servers\nagent-token: for-agents\n"
	s1 := s.add("s1", lean+tokens+"cluster-init: true\n")
	s2 := s.add("s2", lean+tokens+"server: "+s1.URL())
	// An address of the wrong family ends it once it is let in, before it sets up the machine.
	a1 := s.add("a1", "token: for-agents\nnode-ip: 2001:db8::1\nserver: "+s1.URL())
	s1.boot()
	s2.boot()
	a1.boot()
	old := s.backUp(s2)
	for _, n := range []*realNode{s1, s2, a1} {
		n.flash()
	}
	stillThere := bootBlank(t, s1)
	a1.boot()

	s1.cutReset = true
	err := s.Restore(t.Context(), clusterbackup.Request{
		File: old.file, Without: []string{"s2"}, Confirm: func(string) error { return nil },
	})
	if s1.cutReset || err == nil || !strings.Contains(err.Error(), "as it was") {
		t.Fatalf("with k3s killed in the midst: %v", err)
	}
	stillThere()

	if err := s.restore(old.file); err != nil {
		t.Fatal(err)
	}
	old.expect(t, s1)
	old.expect(t, s2)
	authority := func(n *realNode) []byte { return must(os.ReadFile(n.DataDir + "/agent/server-ca.crt")) }
	if !bytes.Equal(authority(a1), authority(s2)) {
		t.Error("the agent is in another cluster")
	}
	if err := create(t.Context(), s2.Client(), "later"); err != nil {
		t.Error(err)
	}
}
