//go:build linux

package host

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"kiln/overlay/config/plan"
	"kiln/overlay/node/host/hosttest"
	"kiln/overlay/node/host/sshkeys"
)

func newHost(s *hosttest.System) *Host {
	return &Host{Root: s.Root, System: s, Persist: []string{"/etc/rancher/k3s"}}
}

func reboot(s *hosttest.System) *Host {
	s.Reboot()
	return newHost(s)
}

func apply(t *testing.T, h *Host, p plan.Plan) {
	t.Helper()
	if faults := h.Apply(t.Context(), &p); len(faults) > 0 {
		t.Fatal(faults)
	}
}

func files(pathsAndTexts ...string) (p plan.Plan) {
	for pair := range slices.Chunk(pathsAndTexts, 2) {
		path, appends := strings.CutSuffix(pair[0], "+")
		p.Files = append(p.Files, plan.File{Path: path, Content: []byte(pair[1]), Mode: 0o644, Append: appends})
	}
	return p
}

func expectRan(t *testing.T, s *hosttest.System, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, s.Ran); diff != "" {
		t.Errorf("commands (-want +got):\n%s", diff)
	}
	s.Ran = nil
}

func TestFilesFollowTheirSource(t *testing.T) {
	s := hosttest.New(t)
	s.Write("/etc/motd", "image")
	s.Write("/etc/rancher/k3s/mine", "user")
	h := newHost(s)
	apply(t, h, files("/etc/motd", "config", "/etc/rancher/k3s/a", "1", "/var/b", "1", "/var/edited", "1"))
	s.Expect("/etc/motd", "config")

	s.Write("/var/edited", "by hand")
	apply(t, h, files("/etc/rancher/k3s/a", "2", "/var/b", "1", "/var/edited", "1"))
	s.Expect("/etc/motd", "image")
	s.Expect("/etc/rancher/k3s/a", "2")

	apply(t, reboot(s), plan.Plan{})
	s.Expect("/etc/rancher/k3s/a", hosttest.Absent)
	s.Expect("/var/b", hosttest.Absent)
	s.Expect("/var/edited", "by hand")
	s.Expect("/etc/rancher/k3s/mine", "user")
}

func TestLinkIsReplacedAndRestored(t *testing.T) {
	s := hosttest.New(t)
	s.Write("/run/stub", "stub")
	if err := os.Symlink("../run/stub", s.Root+"/etc/resolv.conf"); err != nil {
		t.Fatal(err)
	}
	h := newHost(s)
	apply(t, h, files("/etc/resolv.conf", "mine"))
	s.Expect("/run/stub", "stub")
	apply(t, h, plan.Plan{})
	s.Expect("/etc/resolv.conf", "stub")
}

func TestAppendsDoNotPileUp(t *testing.T) {
	s := hosttest.New(t)
	s.Write("/var/rc", "first\n")
	apply(t, newHost(s), files("/var/rc+", "a\n", "/var/rc+", "b\n"))
	s.Write("/var/rc", s.Read("/var/rc")+"user\n")
	apply(t, reboot(s), files("/var/rc+", "a\n", "/var/rc+", "b\n"))
	s.Expect("/var/rc", "first\na\nb\nuser\n")
	apply(t, reboot(s), files("/var/rc+", "c\n"))
	s.Expect("/var/rc", "first\nuser\nc\n")
	apply(t, reboot(s), plan.Plan{})
	s.Expect("/var/rc", "first\nuser\n")
}

func TestFilesBelowAMountWaitForIt(t *testing.T) {
	s := hosttest.New(t)
	p := files("/mnt/data/x", "1")
	p.Mounts = []plan.Mount{{Path: "/mnt/data"}}
	h := newHost(s)
	apply(t, h, p)
	s.Expect("/mnt/data/x", hosttest.Absent)
	s.Mounts["/mnt/data"] = true
	apply(t, h, p)
	s.Expect("/mnt/data/x", "1")
}

func TestServicesAreToldOnce(t *testing.T) {
	s := hosttest.New(t)
	h, p := newHost(s), files("/etc/systemd/network/a.network", "1")
	p.Modules = []string{"nfs"}
	apply(t, h, p)
	apply(t, h, p)
	expectRan(t, s, "modprobe -- nfs", "systemctl --no-block try-reload-or-restart systemd-networkd.service")
}

func TestOneBadFileStopsNoOther(t *testing.T) {
	s := hosttest.New(t)
	p := files("/var/a", "1", "/var/b", "2")
	p.Files[0].Owner = "nobody-here"
	got := newHost(s).Apply(t.Context(), &p).String()
	if !strings.Contains(got, `/var/a: there is no user "nobody-here"`) {
		t.Errorf("the faults are %q", got)
	}
	s.Expect("/var/b", "2")
}

func TestUsers(t *testing.T) {
	s := hosttest.New(t)
	add := func(name string, id int) string {
		return fmt.Sprintf("useradd --no-create-home --no-log-init --uid %d --shell /bin/bash "+
			"--home-dir /home/%s --key GID_MIN=1000 --user-group -- %[2]s", id, name)
	}
	if os.Getuid() == 1001 || os.Getuid() == 1002 {
		s.Write("/etc/passwd", "rancher:x:1000:1000::/:/bin/bash\n")
	}
	rancher := plan.User{Name: "rancher", Groups: []string{"sudo"}, Keys: []string{"key one"}}
	ann := plan.User{
		Name: "ann", Shell: "/bin/missing", Password: "$6$x", Hashed: true, Sudo: []string{"ALL=(ALL) ALL"},
		Keys: []string{"key two"},
	}
	h := newHost(s)
	apply(t, h, plan.Plan{Users: []plan.User{rancher, ann}})
	expectRan(t, s, add("ann", 1001), "chpasswd --encrypted < ann:$6$x")
	s.Expect("/etc/sudoers.d/50-kiln", "ann ALL=(ALL) ALL\n")
	s.Expect(sshkeys.Dir+"/ann", "key two\n")

	apply(t, h, plan.Plan{Users: []plan.User{rancher}})
	expectRan(t, s, "chpasswd --encrypted < ann:*")
	s.Expect("/etc/sudoers.d/50-kiln", hosttest.Absent)
	s.Expect(sshkeys.Dir+"/ann", hosttest.Absent)

	// Bob does not inherit Ann's id, and her files with it.
	apply(t, newHost(s), plan.Plan{Users: []plan.User{{Name: "bob"}, {Name: "ann"}}})
	expectRan(t, s, add("bob", 1002), add("ann", 1001))
}

func TestKeysAreRetriedAndRemembered(t *testing.T) {
	s := hosttest.New(t)
	if err := newHost(s).MakeIdentity(); err != nil {
		t.Fatal(err)
	}
	key := s.Read(sshkeys.HostKeyDir + "/ssh_host_ed25519_key.pub")
	var asked atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if asked.Add(1) == 2 {
			fmt.Fprint(w, strings.ReplaceAll(key, "\n", "\r\n"))
		} else {
			fmt.Fprint(w, "<html>Please log in to the hotel's network</html>")
		}
	}))
	defer server.Close()
	p := plan.Plan{Users: []plan.User{{Name: "rancher", KeyURLs: []string{server.URL + "/keys?token=secret"}}}}
	await := func(done func() bool) {
		for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("the fetch did not end")
			}
		}
	}
	h := newHost(s)
	apply(t, h, p)
	await(func() bool { return s.Read(sshkeys.Dir+"/rancher") == key && len(h.KeyFaults()) == 0 })

	h = reboot(s)
	apply(t, h, p)
	await(func() bool { return len(h.KeyFaults()) > 0 })
	s.Expect(sshkeys.Dir+"/rancher", key)
	if got := h.KeyFaults().String(); !strings.Contains(got, "holds no SSH key") || strings.Contains(got, "secret") {
		t.Errorf("the faults are %q", got)
	}
}

func TestHostKeysSuitOpenSSHAndStay(t *testing.T) {
	s := hosttest.New(t)
	for _, kind := range []string{"ed25519", "ecdsa"} {
		path := sshkeys.HostKeyDir + "/ssh_host_" + kind + "_key"
		if err := newHost(s).MakeIdentity(); err != nil {
			t.Fatal(err)
		}
		public := s.Read(path + ".pub")
		if err := reboot(s).MakeIdentity(); err != nil {
			t.Fatal(err)
		}
		derived, err := exec.Command("ssh-keygen", "-y", "-f", s.Root+path).CombinedOutput()
		if err != nil || strings.TrimSpace(string(derived)) != strings.TrimSpace(public) {
			t.Errorf("ssh-keygen gives %q (%v), want %q", derived, err, public)
		}
	}
}

func TestCommands(t *testing.T) {
	s := hosttest.New(t)
	say := func(word string) []string { return []string{"sh", "-c", "echo " + word + " >>log"} }
	p := &plan.Plan{InstanceID: "a", Environment: map[string]string{"WORD": "$x 'y'"}, Commands: []plan.Command{
		{Phase: plan.PhaseRun, Argv: []string{"false"}},
		{Phase: plan.PhaseRun, Argv: say("each")},
		{Phase: plan.PhaseRun, Argv: say("each")},
		{Phase: plan.PhaseBoot, Argv: say("early")},
		{Phase: plan.PhaseRun, Script: []byte("#!/bin/sh\necho \"$WORD\" >>log\n"), Once: true},
	}}
	for _, boot := range []struct{ instance, want string }{{"a", "each\neach\n$x 'y'\n"}, {"a", "each\neach\n"},
		{"b", "each\neach\n$x 'y'\n"}} {
		s.Write("/log", "")
		h := reboot(s)
		p.InstanceID = boot.instance
		faults := append(h.RunCommands(t.Context(), p, plan.PhaseRun), h.RunCommands(t.Context(), p, plan.PhaseRun)...)
		if len(faults) != 1 {
			t.Errorf("the faults are %q, want one", faults)
		}
		s.Expect("/log", boot.want)
	}
}
