package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"filippo.io/age"
	"golang.org/x/crypto/ssh"

	"kiln/cluster/file"
	"kiln/cluster/remote/sshtest"
	"kiln/cluster/secrets"
	"kiln/internal/backup"
	"kiln/internal/cli"
)

// The scenarios on real k3s lie beside kiln-node. This one follows the guide from a cluster file to the node.
func TestBackupAndRestore(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	t.Chdir(t.TempDir())
	home := sshtest.NewDesk(t)
	writeFiles(t, ".", map[string]string{
		"cluster.yaml": "name: home\nnodes:\n  - {name: s1, role: server, host: s1}\n  - {name: a7, role: agent}\n",
	})
	cluster, err := file.Load("cluster.yaml")
	check(err)
	keys, err := secrets.LoadKeyring(home.KeyFile, nil)
	check(err)
	kept, _, err := cluster.EnsureSecrets(keys)
	check(err)
	private, _ := kept.HostKey("s1")
	hostKey, err := ssh.ParsePrivateKey([]byte(private))
	check(err)
	owner, err := backup.ParseRecipient(sshtest.Public(home.Key))
	check(err)

	var restores atomic.Int32
	listener := sshtest.Listen(t, "127.0.0.1:0")
	home.Alias("s1", listener)
	go (&sshtest.Server{
		HostKey: func() ssh.Signer { return hostKey }, AuthorizedKeys: func() string { return sshtest.Public(home.Key) },
		Exec: func(line string, stdin io.Reader, stdout, stderr io.Writer) int {
			d := backup.Description{Made: time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC), Datastore: "etcd", Token: "t"}
			var err error
			if strings.Contains(line, "--recipient="+sshtest.Public(home.Key)) {
				snapshot := io.NewSectionReader(strings.NewReader("data"), 0, 4)
				err = backup.Write(stdout, d, []*io.SectionReader{snapshot}, []age.Recipient{owner})
			} else if _, err = backup.Read(stdin, nil, nil); strings.Contains(line, "--yes") {
				restores.Add(1)
			}
			if err != nil {
				fmt.Fprintln(stderr, err)
				return 1
			}
			return 0
		},
	}).Serve(listener)

	const name = "home-20260301-120000.tar.zst.age"
	for _, step := range []struct {
		line, answer, want string
		status, restores   int
	}{
		{"backup", "", name + "\n", 0, 0},
		{"backup -o before-upgrade.age", "", "before-upgrade.age\n", 0, 0},
		{"backup -o -", "", "name a file", 2, 0},
		{"restore cluster.yaml", "y\n", "cluster.yaml: this is not a backup", 1, 0},
		{"restore " + name, "y\n", "pass --without a7", 1, 0},
		{"restore " + name + " --without a7", "n\n", "goes back to the backup", 1, 0},
		{"restore " + name + " --without a7", "y\n", "home is restored", 0, 1},
		{"restore before-upgrade.age --without a7 --yes", "", "home is restored", 0, 2},
	} {
		var said strings.Builder
		root := newRootCommand()
		root.SetArgs(append(strings.Fields(step.line), "--identity", home.KeyFile, "--ssh-config", home.Config))
		root.SetIn(strings.NewReader(step.answer))
		root.SetOut(&said)
		root.SetErr(&said)
		status := cli.Run(t.Context(), root)
		if status != step.status || int(restores.Load()) != step.restores || !strings.Contains(said.String(), step.want) {
			t.Errorf("kiln %s: status %d after %d restores:\n%s", step.line, status, restores.Load(), &said)
		}
	}
	_, err = os.Stat(name)
	check(err)
}
