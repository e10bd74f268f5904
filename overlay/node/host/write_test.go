//go:build linux

package host

import (
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"

	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/k3s"
	"kiln/k3s/resolve"
	"kiln/overlay/config/plan"
	"kiln/overlay/node/host/hosttest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// otherID is an owner that is not the test's own, if the test may give files away.
func otherID() int {
	if os.Geteuid() == 0 {
		return 1234
	}
	return os.Geteuid()
}

// describe gives a path's mode, owner and link.
func describe(s *hosttest.System, path string) string {
	info, err := os.Lstat(s.Root + path)
	if err != nil {
		return hosttest.Absent
	}
	target, _ := os.Readlink(s.Root + path)
	return strings.TrimSpace(fmt.Sprint(info.Mode(), " ", info.Sys().(*syscall.Stat_t).Uid, " ", target))
}

func expectIs(t *testing.T, s *hosttest.System, path, want string) {
	t.Helper()
	if got := describe(s, path); got != want {
		t.Errorf("%s is %q, want %q", path, got, want)
	}
}

func writePrivate(t *testing.T, s *hosttest.System, path, text string) (description string) {
	s.Write(path, text)
	must(t, os.Chmod(s.Root+path, 0o600))
	must(t, os.Chown(s.Root+path, otherID(), -1))
	return describe(s, path)
}

func appends(pathsAndTexts ...string) plan.Plan {
	p := files(pathsAndTexts...)
	for i := range p.Files {
		p.Files[i].Append, p.Files[i].DefaultMode = true, true
	}
	return p
}

func TestWhatWasReplacedComesBackWhole(t *testing.T) {
	s := hosttest.New(t)
	big := strings.Repeat("0123456789", 200_000)
	private := writePrivate(t, s, "/opt/big", big)
	writePrivate(t, s, "/opt/small", "small")
	must(t, os.Symlink("small", s.Root+"/opt/link"))
	link := describe(s, "/opt/link")
	apply(t, newHost(s), files("/opt/big", "1", "/opt/small", "1", "/opt/link", "1"))
	apply(t, reboot(s), files("/opt/big", "2", "/opt/small", "1", "/opt/link", "1"))
	s.Expect("/opt/big", "2")
	must(t, os.Remove(s.Root+"/opt/small"))

	apply(t, reboot(s), plan.Plan{})
	if s.Read("/opt/big") != big {
		t.Error("the large file has not come back")
	}
	s.Expect("/opt/small", "small")
	expectIs(t, s, "/opt/big", private)
	expectIs(t, s, "/opt/small", private)
	expectIs(t, s, "/opt/link", link)
}

func TestAppendKeepsOwnerModeAndLink(t *testing.T) {
	s := hosttest.New(t)
	private := writePrivate(t, s, "/opt/env", "A=1\n")
	writePrivate(t, s, "/opt/target", "real\n")
	for range 2 {
		h := reboot(s)
		must(t, os.Symlink("../opt/target", s.Root+"/etc/link"))
		link := describe(s, "/etc/link")
		apply(t, h, appends("/opt/env", "B=2\n", "/etc/link", "more\n"))
		s.Expect("/opt/env", "A=1\nB=2\n")
		s.Expect("/opt/target", "real\nmore\n")
		expectIs(t, s, "/opt/env", private)
		expectIs(t, s, "/etc/link", link)
	}
	h := reboot(s)
	apply(t, h, files("/opt/env+", "B=2\n"))
	expectIs(t, s, "/opt/env", fmt.Sprint("-rw-r--r-- ", otherID()))
	apply(t, h, files("/opt/env", "whole"))
	apply(t, h, plan.Plan{})
	s.Expect("/opt/env", "A=1\n")
	s.Expect("/opt/target", "real\n")
	expectIs(t, s, "/opt/env", private)
}

func TestAppendDoesNotFollowAUsersLinkToAnothersFile(t *testing.T) {
	needRoot(t)
	s := hosttest.New(t)
	s.Write("/opt/roots", "root's\n")
	must(t, os.Symlink("roots", s.Root+"/opt/rc"))
	must(t, os.Lchown(s.Root+"/opt/rc", otherID(), -1))
	p := appends("/opt/rc", "more\n")
	if got := newHost(s).Apply(t.Context(), &p).String(); !strings.Contains(got, "not theirs") {
		t.Errorf("the faults are %q", got)
	}
	s.Expect("/opt/rc", "root's\n")
}

func TestTheFirstReleasesRecordStillGivesBack(t *testing.T) {
	s := hosttest.New(t)
	s.Write("/opt/a", "new")
	s.Write(lastingRecord, `{"format":1,"data":{"/opt/a":{"sum":"`+store.Checksum([]byte("new"))+`",
		"before":{"content":"b2xk","mode":384}}}}`)
	apply(t, newHost(s), plan.Plan{})
	s.Expect("/opt/a", "old")
	expectIs(t, s, "/opt/a", fmt.Sprint("-rw------- ", os.Geteuid()))
}

func TestNewerRecordsStay(t *testing.T) {
	const newer = `{"format":2,"data":{}}`
	s := hosttest.New(t)
	records := []string{
		lastingRecord, layout.StateDir + "/keys.json", instanceCommandsFile, layout.StateDir + "/users.json", layout.KeptFile,
	}
	for _, record := range records {
		s.Write(record, newer)
	}
	s.Write("/opt/a", "theirs")
	h, p := newHost(s), files("/opt/a", "1", "/etc/motd", "1")
	p.Users = []plan.User{{Name: "ann"}}
	p.Commands = []plan.Command{{Phase: plan.PhaseRun, Argv: []string{"true"}, Once: true}}
	faults := append(h.Apply(t.Context(), &p), h.RunCommands(t.Context(), &p, plan.PhaseRun)...).String()
	for _, record := range records {
		if s.Expect(record, newer); !strings.Contains(faults, record+" has format 2") {
			t.Errorf("%s is not among the faults: %s", record, faults)
		}
	}
	s.Expect("/opt/a", "theirs")
	s.Expect("/etc/motd", "1")
}

func TestConfigFoldersAreClosed(t *testing.T) {
	s := hosttest.New(t)
	expectMode := func(path string, want fs.FileMode) {
		t.Helper()
		if info, err := os.Stat(s.Root + path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s is %s, want mode %o", path, describe(s, path), want)
		}
	}
	s.Write("/var/lib/kiln/config.d/from-before.yaml", "")
	s.Write("/etc/rancher/k3s/config.yaml", "")
	s.Write("/etc/rancher/k3s/k3s.yaml", "")
	h, p := newHost(s), files("/var/lib/rancher/k3s/server/manifests/a.yaml", "")
	apply(t, h, p)
	for _, dir := range []string{
		"/var/lib/kiln/config.d", "/var/lib/rancher/k3os", k3s.K3s.DropinDir(), k3s.K3s.ServerDir(),
	} {
		expectMode(dir, 0o700)
	}
	expectMode(k3s.K3s.ConfigDir, 0o710)

	shared := k3s.File{Path: "/etc/rancher/k3s/config.yaml", Data: []byte(`write-kubeconfig-mode: "0644"`)}
	p.K3s.Config = resolve.Config(k3s.Input{Files: []k3s.File{shared}})
	apply(t, h, p)
	expectMode(k3s.K3s.ConfigDir, 0o711)
	expectMode("/etc/rancher/k3s/config.yaml", 0o600)
	expectMode("/etc/rancher/k3s/k3s.yaml", 0o644)
}
