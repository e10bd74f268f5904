//go:build linux

package host

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"kiln/internal/layout"
	"kiln/overlay/config/plan"
	"kiln/overlay/node/host/hosttest"
	"kiln/overlay/node/host/kept"
	"kiln/overlay/node/host/sshkeys"
)

// once adds a once-only script to a plan. It runs in the machine's root, so its paths have no leading slash.
func once(p plan.Plan, script string) *plan.Plan {
	p.Commands = []plan.Command{{Phase: plan.PhaseRun, Script: []byte("#!/bin/sh -e\n" + script + "\n"), Once: true}}
	return &p
}

// powerOn does what the init does with an image that has these files.
func powerOn(t *testing.T, s *hosttest.System, image map[string]string) {
	t.Helper()
	h := reboot(s)
	for path, text := range image {
		s.Write(path, text)
	}
	if h.System = (accountTools{s}); s.Read(layout.KeptFile) != hosttest.Absent {
		must(t, h.Restore(t.Context()))
	}
}

// serve does what the daemon does.
func serve(t *testing.T, s *hosttest.System, name string, p *plan.Plan) *Host {
	t.Helper()
	h := newHost(s)
	h.System = accountTools{s}
	apply(t, h, *p)
	must(t, h.SetName(name, ""))
	if faults := h.RunCommands(t.Context(), p, plan.PhaseRun); len(faults) > 0 {
		t.Fatal(faults)
	}
	apply(t, h, *p)
	return h
}

func TestWhatACommandChangesLasts(t *testing.T) {
	const unit, wanted = "/etc/systemd/system/a.service", "/etc/systemd/system/multi-user.target.wants/a.service"
	s := hosttest.New(t)
	image := map[string]string{
		"/etc/hosts": "localhost\n", "/etc/fstab": "", "/etc/gone/a": "1", "/etc/moved/a": "1", "/etc/mode": "1",
		"/etc/conf": "a=1\nb=1\nc=1\n",
	}
	p := once(files(unit, "unit"), fmt.Sprintf(`cd etc
mkdir systemd/system/multi-user.target.wants; ln -s %s .%s
echo registry >> hosts; echo disk >> fstab; rm -r gone; chmod 600 mode; chown %d mode
mv moved ../var/moved; ln -s ../var/moved moved; ln -sf /usr/share/zoneinfo/Asia/Tokyo localtime
sed -i s/a=1/a=2/ conf`, unit, strings.TrimPrefix(wanted, "/etc"), otherID()))
	powerOn(t, s, image)
	serve(t, s, "one", p)
	s.Write("/etc/by-hand", "1")
	links := map[string]string{wanted: "", "/etc/moved": "", "/etc/localtime": ""}
	for path := range links {
		links[path] = describe(s, path)
	}

	image["/etc/conf"], image["/etc/mode"], image["/etc/new"] = "a=1\nb=1\nc=2\n", "2", "2"
	powerOn(t, s, image)
	for path, want := range map[string]string{
		unit: "unit", "/etc/fstab": "disk\n", "/etc/conf": "a=2\nb=1\nc=2\n", "/etc/mode": "2",
		"/etc/new": "2", "/etc/by-hand": hosttest.Absent, "/etc/moved/a": "1",
	} {
		s.Expect(path, want)
	}
	expectIs(t, s, "/etc/gone", hosttest.Absent)
	expectIs(t, s, "/etc/mode", fmt.Sprint("-rw------- ", otherID()))

	p.Files = nil
	serve(t, s, "two", p)
	s.Expect("/etc/hosts", "localhost\nregistry\n127.0.1.1 two # kiln\n")
	s.Expect(unit, hosttest.Absent)
	for path, want := range links {
		expectIs(t, s, path, want)
	}

	if kept.Forget(s.Root, []string{"/etc/fstab", "/etc/typo"}) == nil {
		t.Error("a path with no change was forgotten")
	}
	must(t, kept.Forget(s.Root, strings.Fields("/etc/gone /etc/moved /etc/systemd /etc/conf /etc/mode /etc/localtime")))
	if list, err := kept.List(s.Root); fmt.Sprint(list) != "[{/etc/fstab changed} {/etc/hosts changed}]" {
		t.Errorf("what is kept is %v, %v", list, err)
	}
	powerOn(t, s, image)
	s.Expect("/etc/gone/a", "1")
	must(t, kept.Forget(s.Root, []string{"/"}))
	s.Expect(layout.KeptFile, hosttest.Absent)
}

func TestACommandsLinesWinOverAnUpgradesWithAWarning(t *testing.T) {
	s := hosttest.New(t)
	powerOn(t, s, map[string]string{"/etc/clash": "1\n"})
	serve(t, s, "n", once(plan.Plan{}, "echo mine > etc/clash"))
	powerOn(t, s, map[string]string{"/etc/clash": "2\n"})
	s.Expect("/etc/clash", "mine\n")
	got := newHost(s).Apply(t.Context(), &plan.Plan{}).String()
	if !strings.Contains(got, "/etc/clash: is as a command left it") {
		t.Errorf("the faults are %q", got)
	}
}

func TestTheConfigsFilesKeepACommandsEditAndStillFollowTheConfig(t *testing.T) {
	for _, path := range []string{"/etc/app", "/opt/app", "/etc/rancher/k3s/config.yaml"} {
		s := hosttest.New(t)
		boot := func(pathsAndTexts ...string) *Host {
			powerOn(t, s, nil)
			return serve(t, s, "n", once(files(pathsAndTexts...), "sed -i s/ADDRESS/10.0.0.2/ ."+path))
		}
		boot(path, "ip: ADDRESS\nport: 1\n")
		boot(path, "ip: ADDRESS\nport: 1\n")
		s.Expect(path, "ip: 10.0.0.2\nport: 1\n")
		h := boot(path, "ip: ADDRESS\nport: 2\n")
		s.Expect(path, "ip: 10.0.0.2\nport: 2\n")
		if got := string(kept.Edit(s.Root, path)([]byte("ip: ADDRESS\nport: 3\n"))); got != "ip: 10.0.0.2\nport: 3\n" {
			t.Errorf("the edit of %s gives %q", path, got)
		}
		p := files(path, "ip: 10.9.9.9\n")
		if got := h.Apply(t.Context(), &p).String(); !strings.Contains(got, "left out") {
			t.Errorf("the faults are %q", got)
		}
		s.Expect(path, "ip: 10.9.9.9\n")
		boot()
		s.Expect(path, hosttest.Absent)
	}
}

func TestACommandsAccountsLastAndTheConfigsDoNot(t *testing.T) {
	needRoot(t)
	s := hosttest.New(t)
	p := once(plan.Plan{Users: []plan.User{{Name: "ann", Groups: []string{"sudo"}}}},
		"echo bob:x:1002:1002::/:/bin/sh >> etc/passwd; sed -i '/^sudo/s/$/,bob/' etc/group")
	powerOn(t, s, nil)
	serve(t, s, "n", p)

	powerOn(t, s, map[string]string{"/etc/passwd": "rancher:x:0:0::/:/bin/sh\nupgraded:x:300:300::/:/bin/false\n"})
	expectIDs(t, newHost(s), "passwd", "ann=1001 bob=1002 upgraded=300")
	p.Users = []plan.User{{Name: "cat"}}
	h := serve(t, s, "n", p)
	if expectIDs(t, h, "passwd", "cat=1003"); h.accounts().Lookup("passwd", "ann") != nil {
		t.Error("a user who was dropped while the node was off has an account")
	}
	powerOn(t, s, nil)
	if got := h.accounts().Lookup("group", "sudo")[3]; got != "rancher,bob" {
		t.Errorf("sudo has the members %s", got)
	}
}

// startSlow starts a script that stops half way until the file /go exists.
func startSlow(ctx context.Context, t *testing.T, s *hosttest.System, h *Host, p *plan.Plan) (faults chan string) {
	faults = make(chan string, 1)
	go func() { faults <- h.RunCommands(ctx, p, plan.PhaseRun).String() }()
	for deadline := time.Now().Add(time.Minute); s.Read("/half") == hosttest.Absent; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the script has not started")
		}
	}
	return faults
}

const slowScript = "echo run >> runs; echo first >> etc/hosts; touch half\n" +
	"while [ -e half ] && [ ! -e go ]; do sleep 0.02; done; [ -e go ]; echo second >> etc/hosts"

func TestALiveApplyIsNotTakenForACommandsWork(t *testing.T) {
	s, image := hosttest.New(t), map[string]string{"/etc/hosts": ""}
	powerOn(t, s, image)
	h := serve(t, s, "one", &plan.Plan{})
	faults := startSlow(t.Context(), t, s, h, once(plan.Plan{}, slowScript))
	p := files("/etc/motd", "live", "/etc/hostname", "two")
	p.Users = []plan.User{{Name: "rancher", Keys: []string{"key"}, Sudo: []string{"ALL=(ALL) ALL"}}}
	apply(t, h, p)
	must(t, h.SetName("two", ""))
	s.Write("/go", "")
	if got := <-faults; got != "" {
		t.Error(got)
	}
	apply(t, h, plan.Plan{})
	powerOn(t, s, image)
	s.Expect("/etc/hosts", "first\nsecond\n")
	for _, path := range []string{"/etc/motd", "/etc/hostname", sshkeys.Dir + "/rancher", "/etc/sudoers.d/50-kiln"} {
		s.Expect(path, hosttest.Absent)
	}
}

func TestAScriptCutByAPowerFailureRunsAgainAndIsThenReported(t *testing.T) {
	// The copy is the record as a power cut in the script would leave it.
	s, p := hosttest.New(t), once(plan.Plan{}, "echo run >> runs; cp ."+instanceCommandsFile+" cut")
	for _, want := range []string{"", "", "went down before it had finished", "went down before it had finished"} {
		got := reboot(s).RunCommands(t.Context(), p, plan.PhaseRun).String()
		if !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("the faults are %q, want %q", got, want)
		}
		s.Write(instanceCommandsFile, s.Read("/cut"))
	}
	s.Expect("/runs", "run\nrun\n")
}

func TestAScriptThatAShutdownStopsKeepsItsChangesAndIsReported(t *testing.T) {
	s, p := hosttest.New(t), once(plan.Plan{}, slowScript)
	ctx, shutDown := context.WithCancel(t.Context())
	faults := startSlow(ctx, t, s, newHost(s), p)
	shutDown()
	<-faults
	must(t, os.Remove(s.Root+"/half"))
	powerOn(t, s, nil)
	if got := newHost(s).RunCommands(t.Context(), p, plan.PhaseRun).String(); !strings.Contains(got, "went down") {
		t.Errorf("the faults are %q", got)
	}
	s.Expect("/runs", "run\n")
	s.Expect("/etc/hosts", "first\n")
}

func TestWhatIsKeptCannotStopEveryBoot(t *testing.T) {
	const required = "/etc/systemd/system/local-fs.target.requires/gone.service"
	s := hosttest.New(t)
	script := "echo 1 > etc/fatal; mkdir -p $(dirname ." + required + "); ln -s ../gone.service ." + required
	serve(t, s, "n", once(plan.Plan{}, script))
	for range maxBoots {
		powerOn(t, s, nil)
		s.Expect("/etc/fatal", "1\n")
		expectIs(t, s, required, hosttest.Absent)
	}
	_ = reboot(s).Restore(t.Context()) // the daemon repeats its fault
	s.Expect("/etc/fatal", hosttest.Absent)
	if got := newHost(s).Apply(t.Context(), &plan.Plan{}).String(); !strings.Contains(got, "did not reach kiln-node") {
		t.Errorf("the faults are %q", got)
	}
	powerOn(t, s, nil)
	s.Expect("/etc/fatal", "1\n")
}

// The record holds types of package plan, whose names must not change what a node has stored.
func TestTheKeptRecordsFirstFormat(t *testing.T) {
	needRoot(t)
	s := hosttest.New(t)
	s.Write(layout.KeptFile, `{"format":1,"data":{
		"changes":{"/etc/a":[{"before":null,"after":{"mode":384,"uid":7,"gid":7,"content":"YQ=="}}]},
		"users":[{"Name":"ann","Gecos":"Ann","Home":"/srv/ann","UID":1200,"Groups":["sudo"]}],
		"files":[{"Path":"/etc/a","Content":"Yg==","Mode":420,"Owner":"ann","Append":true,"DefaultMode":true}]}}`)
	powerOn(t, s, nil)
	s.Expect("/etc/a", "ab")
	expectIs(t, s, "/etc/a", "-rw------- 1200")
}
