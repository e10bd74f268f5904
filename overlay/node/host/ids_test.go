//go:build linux

package host

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"kiln/overlay/config/plan"
	"kiln/overlay/node/host/hosttest"
	"kiln/overlay/node/host/sshkeys"
)

func needRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("only root can give files to other users")
	}
}

// accountTools keeps passwd and group as the real tools would, which the scenario on a booted node uses.
type accountTools struct{ *hosttest.System }

func (s accountTools) Run(ctx context.Context, input string, argv ...string) error {
	name := argv[len(argv)-1]
	option := func(flag string) string { return argv[slices.Index(argv, flag)+1] }
	edit := func(path, pattern, with string) {
		s.Write(path, regexp.MustCompile("(?m)"+pattern).ReplaceAllString(s.Read(path), with))
	}
	switch id := option("--uid"); {
	case argv[0] == "useradd":
		edit("/etc/passwd", `\z`, fmt.Sprintf("%s:x:%s:%[2]s::%s:/bin/bash\n", name, id, option("--home-dir")))
		if slices.Contains(argv, "--user-group") {
			edit("/etc/group", `\z`, name+":x:"+id+":\n")
		}
	case argv[0] == "groupadd":
		edit("/etc/group", `\z`, name+":x:"+option("--gid")+":\n")
	case argv[0] == "userdel":
		edit("/etc/passwd", "^"+name+":.*\n", "")
	case argv[0] == "groupmod":
		edit("/etc/group", "^"+name+`:x:\d+`, name+":x:"+option("--gid"))
	case argv[0] == "usermod" && slices.Contains(argv, "--uid"):
		edit("/etc/passwd", "^"+name+`:x:\d+`, name+":x:"+id)
	case argv[0] == "usermod" && slices.Contains(argv, "--append"):
		edit("/etc/group", "^"+option("--groups")+":.*", "${0},"+name)
	}
	return s.System.Run(ctx, input, argv...)
}

// bootWith starts a node whose login user has the image's id, and returns the faults of its users.
func bootWith(t *testing.T, s *hosttest.System, users ...plan.User) (*Host, string) {
	h := reboot(s)
	h.System = accountTools{s}
	s.Write("/etc/passwd", "rancher:x:1000:1000::/home/rancher:/bin/bash\n")
	s.Write("/etc/group", "rancher:x:1000:\n")
	s.Write("/etc/login.defs", "UID_MIN\t 1000\nGID_MIN\t 1000\n")
	return h, h.Apply(t.Context(), &plan.Plan{Users: append([]plan.User{{Name: "rancher"}}, users...)}).String()
}

func newMachine(t *testing.T) *hosttest.System {
	needRoot(t)
	s := hosttest.New(t)
	s.Write("/usr/share/kiln/factory/home/rancher/.bashrc", "")
	s.Write("/home/rancher/.bashrc", "")
	must(t, os.Chown(s.Root+"/home/rancher", 1000, 1000))
	must(t, os.Chown(s.Root+"/home/rancher/.bashrc", 1000, 1000))
	return s
}

func expectIDs(t *testing.T, h *Host, file, want string) {
	t.Helper()
	for pair := range strings.FieldsSeq(want) {
		name, id, _ := strings.Cut(pair, "=")
		if row := h.accounts().Lookup(file, name); row == nil || row[2] != id {
			t.Errorf("%s has %q, want %s", file, row, pair)
		}
	}
}

func TestAnIDIsNeverGivenToAnotherName(t *testing.T) {
	s := newMachine(t)
	h, _ := bootWith(t, s, plan.User{Name: "ann"},
		plan.User{Name: "erin", UID: 1001, Home: "/nowhere", Groups: []string{"audit"}})
	expectIDs(t, h, "passwd", "ann=1002 erin=1001")
	expectIDs(t, h, "group", "audit=999")
	// The first release recorded no id that a config had chosen.
	s.Write("/home/old/notes", "")
	must(t, os.Chown(s.Root+"/home/old", 1003, 1003))

	h, faults := bootWith(t, s, plan.User{Name: "frank", Groups: []string{"games"}}, plan.User{Name: "gus", UID: 1001})
	expectIDs(t, h, "passwd", "frank=1004 gus=1005")
	expectIDs(t, h, "group", "frank=1004 games=998")
	s.Expect("/etc/login.defs", "UID_MIN\t 1003\nGID_MIN\t 1003\n")
	if !strings.Contains(faults, "gus has uid 1005 and not 1001, as files on this node may belong to erin") {
		t.Errorf("the faults are %q", faults)
	}

	h, _ = bootWith(t, s, plan.User{Name: "old"}, plan.User{Name: "ann", UID: 1500, Groups: []string{"audit"}},
		plan.User{Name: "hal"})
	expectIDs(t, h, "passwd", "old=1003 ann=1500 hal=1006")
	expectIDs(t, h, "group", "audit=999")
}

func TestTheFirstUserOfANewNodeCanHaveUID1000(t *testing.T) {
	s := newMachine(t)
	for range 2 {
		h, faults := bootWith(t, s, plan.User{Name: "ops", UID: 1000, Shell: "/bin/zsh"})
		expectIDs(t, h, "passwd", "ops=1000 rancher=1001")
		expectIDs(t, h, "group", "ops=1000 rancher=1001")
		expectIs(t, s, "/home/rancher/.bashrc", "-rw-r--r-- 1001")
		if strings.Count(faults, "\n") != 1 || !strings.Contains(faults, "/bin/bash, as the image lacks /bin/zsh") {
			t.Errorf("the faults are %q", faults)
		}
		s.Write("/var/lib/kiln/k3s.json", "")
	}
	h, _ := bootWith(t, s)
	expectIDs(t, h, "passwd", "rancher=1001")
}

func TestAUsedNodeKeepsItsOwners(t *testing.T) {
	for _, sign := range []string{"/var/lib/kiln/k3s.json", "/home/rancher/notes"} {
		s := newMachine(t)
		s.Write(sign, "")
		h, faults := bootWith(t, s, plan.User{Name: "ops", UID: 1000})
		expectIDs(t, h, "passwd", "rancher=1000 ops=1001")
		expectIs(t, s, "/home/rancher/.bashrc", "-rw-r--r-- 1000")
		if !strings.Contains(faults, "ops has uid 1001 and not 1000") {
			t.Errorf("with %s the faults are %q", sign, faults)
		}
	}
}

func TestARevokedKeyIsTakenFromWhatAURLServes(t *testing.T) {
	const key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB"
	const other = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgIC"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, key+"\n"+other)
	}))
	defer server.Close()
	s, tried := hosttest.New(t), make(chan bool, 10)
	h := newHost(s)
	h.KeysTried = func() { tried <- true }
	p := plan.Plan{
		Users:       []plan.User{{Name: "rancher", Keys: []string{key + " baked"}, KeyURLs: []string{server.URL}}},
		RevokedKeys: []string{plan.KeyID(key)},
	}
	apply(t, h, p)
	<-tried
	s.Expect(sshkeys.Dir+"/rancher", other+"\n")
	p.RevokedKeys = append(p.RevokedKeys, server.URL)
	apply(t, h, p)
	s.Expect(sshkeys.Dir+"/rancher", hosttest.Absent)
}
