package backup

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"filippo.io/age"
	"golang.org/x/crypto/ssh"

	"kiln/cluster/desk"
	"kiln/cluster/file"
	"kiln/cluster/remote"
	"kiln/cluster/remote/sshtest"
	"kiln/cluster/secrets"
	"kiln/internal/backup"
	"kiln/internal/progress"
	"kiln/k3s"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// answer is what a node says to a command, in place of success.
type answer struct {
	status         int
	stdout, stderr string
}

// site has the servers s1 to s3 and the agent a1, behind the real ssh.
type site struct {
	Cluster
	sound string
	log   bytes.Buffer

	lock    sync.Mutex
	changes []string
}

// newSite takes answers by the node's name and the start of the command.
func newSite(t *testing.T, answers map[string]answer, dead ...string) *site {
	s, home, owner := &site{}, sshtest.NewDesk(t), must(age.GenerateX25519Identity())
	var sound strings.Builder
	d := backup.Description{Node: "s2", Datastore: "etcd", Token: "hunter2"}
	snapshot := []*io.SectionReader{io.NewSectionReader(strings.NewReader("data"), 0, 4)}
	if err := backup.Write(&sound, d, snapshot, []age.Recipient{owner.Recipient()}); err != nil {
		t.Fatal(err)
	}
	s.sound, s.Keys, s.Progress = sound.String(), []age.Identity{owner}, progress.New(&s.log)
	s.Cluster.Cluster = &desk.Cluster{File: &file.Cluster{Name: "home"}, Secrets: &secrets.Secrets{}}
	for _, name := range []string{"s1", "s2", "a1", "s3"} {
		key, _ := sshtest.NewKey(t)
		listener := sshtest.Listen(t, "127.0.0.1:0")
		go (&sshtest.Server{
			HostKey: func() ssh.Signer { return key }, AuthorizedKeys: func() string { return sshtest.Public(home.Key) },
			Exec: func(line string, stdin io.Reader, stdout, stderr io.Writer) int {
				command := name + " " + strings.TrimPrefix(strings.Split(line, "'")[1], "/usr/bin/kiln-node ")
				a := s.answer(command, stdin, answers)
				fmt.Fprint(stdout, a.stdout)
				fmt.Fprint(stderr, a.stderr)
				return a.status
			},
		}).Serve(listener)
		if home.Alias(name, listener); slices.Contains(dead, name) {
			_ = listener.Close()
		}
		n := &desk.Node{Node: &file.Node{Name: name, Role: k3s.Server}}
		if name == "a1" {
			n.Role = k3s.Agent
		}
		n.Conn = must(remote.Route(t.Context(), home.Config, name, name))
		n.Conn.HostKey = sshtest.Public(key)
		s.Nodes, s.File.Nodes = append(s.Nodes, n), append(s.File.Nodes, n.Node)
	}
	return s
}

func (s *site) answer(command string, stdin io.Reader, answers map[string]answer) answer {
	s.lock.Lock()
	defer s.lock.Unlock()
	words := strings.Fields(command)
	if words[1] == "restore" {
		// With no key, as on a node.
		if _, err := backup.Read(stdin, nil, nil); err != nil {
			return answer{status: 1, stderr: err.Error()}
		}
	}
	switch {
	case words[2] == "show":
	case words[1] == "systemctl":
		s.changes = append(s.changes, words[2]) // on several servers at once
	case !strings.Contains(command, "--dry-run"):
		s.changes = append(s.changes, words[0]+":"+words[1])
	}
	for start, a := range answers {
		if strings.HasPrefix(command, start) {
			return a
		}
	}
	if words[1] == "backup" {
		return answer{stdout: s.sound}
	}
	return answer{}
}

func TestFetchGoesOnToAServerWithASoundBackup(t *testing.T) {
	s, dir := newSite(t, map[string]answer{"s2 backup": {stdout: "age-cut short"}}, "s1"), t.TempDir()
	path, err := s.Fetch(t.Context(), dir+"/", false)
	if err != nil || string(must(os.ReadFile(path))) != s.sound || len(must(os.ReadDir(dir))) != 1 ||
		!strings.Contains(s.log.String(), "warning: s2: the backup is damaged") {
		t.Fatalf("got %s, %v\n%s", path, err, &s.log)
	}

	old := answer{status: 2, stderr: "kiln-node: unknown command \"backup\"\nRun 'kiln-node --help' for usage.\n"}
	_, err = newSite(t, map[string]answer{"s": old}).Fetch(t.Context(), path, false)
	if err == nil || !strings.Contains(err.Error(), "s3: its image is older than backups; upgrade it first") ||
		string(must(os.ReadFile(path))) != s.sound || len(must(os.ReadDir(dir))) != 1 {
		t.Errorf("with no backup to be had: %v", err)
	}
}

func TestRestore(t *testing.T) {
	refusal := answer{status: 1, stderr: "checking\nkiln-node: no room\n"}
	for name, c := range map[string]struct {
		answers          map[string]answer
		dead, without    []string
		damaged, decline bool
		changes, said    string
	}{
		"in order":       {changes: "stop stop s1:restore s2:rejoin s3:rejoin a1:rejoin", said: "join it anew: s2, s3, a1"},
		"damaged":        {damaged: true, said: "damaged or cut short"},
		"declined":       {decline: true, said: "declined"},
		"a node is dead": {dead: []string{"s3"}, without: []string{"a1"}, said: "pass --without a1,s3"},
		"a wrong name":   {without: []string{"s9"}, said: "s9"},
		"no server":      {without: []string{"s1", "s2", "s3"}, said: "no server is left"},
		"a node refuses": {answers: map[string]answer{"a1 rejoin --dry-run": refusal}, said: "a1: no room"},
		"without the first": {
			dead: []string{"s1"}, without: []string{"s1"}, changes: "stop s2:restore s3:rejoin a1:rejoin",
		},
		"a server does not stop": {
			answers: map[string]answer{"s3 systemctl stop": refusal}, changes: "stop stop start start", said: "s3: ",
		},
		"it fails with nothing changed": {
			answers: map[string]answer{"s1 restore --yes": refusal},
			changes: "stop stop s1:restore start start", said: "s1: no room",
		},
		"a second try fails": {
			answers: map[string]answer{
				"s1 restore --yes":  refusal,
				"s2 systemctl show": {stdout: "ActiveState=inactive\n"}, "s3 systemctl show": {stdout: "ActiveState=failed\n"},
			},
			changes: "stop stop s1:restore", said: "s1: no room",
		},
		"it fails later": {
			answers: map[string]answer{"s1 restore --yes": {status: 1, stdout: "before-restore-1\n"}},
			changes: "stop stop s1:restore", said: "k3s stays stopped on s2, s3",
		},
		"the connection is lost": {
			answers: map[string]answer{"s1 restore --yes": {status: 255}},
			changes: "stop stop s1:restore", said: "k3s stays stopped on s2, s3",
		},
		"a server does not join": {
			answers: map[string]answer{"s2 rejoin --yes": refusal},
			changes: "stop stop s1:restore s2:rejoin s3:rejoin a1:rejoin", said: "not back in it: s2;",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, path := newSite(t, c.answers, c.dead...), filepath.Join(t.TempDir(), "backup")
			if c.damaged {
				s.sound = s.sound[:len(s.sound)-1]
			}
			if err := os.WriteFile(path, []byte(s.sound), 0o600); err != nil {
				t.Fatal(err)
			}
			err := s.Restore(t.Context(), Request{File: path, Without: c.without, Confirm: func(plan string) error {
				if s.Progress.Printf("%s", plan); c.decline {
					return errors.New("declined")
				}
				return nil
			}})
			said, whole := fmt.Sprint(&s.log, err), c.answers == nil && c.changes != ""
			got := strings.Join(s.changes, " ")
			if got != c.changes || !strings.Contains(said, c.said) || whole != (err == nil) {
				t.Errorf("it did %q, and said:\n%s", got, said)
			}
		})
	}
}
