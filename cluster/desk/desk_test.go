//go:build linux

package desk

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"kiln/cluster/file"
	"kiln/cluster/remote/sshtest"
	"kiln/cluster/secrets"
	"kiln/internal/layout"
	"kiln/k3s"
	"kiln/overlay/node/change"
	"kiln/overlay/node/host/hosttest"
	"kiln/overlay/node/report"
)

const (
	maxPods = "k3s: {config: {kubelet-arg: [max-pods=50]}}\n"
	motd    = "write_files: [{path: /etc/motd, content: hunter2}]\n"
)

func TestApplyGoesInOrder(t *testing.T) {
	l := newLab(t, "a1", "s1", "s2").powerOn()
	l.apply(Options{}, false, "", "a1, s1, s2: no change")
	l.add("common.yaml", maxPods+motd+"password: hunter2\n")
	l.status(`s1 +server +lab 1.0.0 +differs .* yes`)
	l.apply(Options{DryRun: true}, false, "", `a1, s1, s2:\n`, `\+ k3s kubelet-arg: max-pods=50`, `\+ files /etc/motd`)
	l.apply(Options{}, false, "s1 s2 a1", "a1: done")

	s1 := l.machines["s1"]
	s1.boot()
	s1.Expect("/etc/motd", "hunter2")
	l.started()
	s1.Write(layout.StateDir+"/config.d/mine.yaml", "timezone: UTC")
	s1.boot()
	l.status(`a1 .* current`, `s1 .* edited`, "s1: warning: it also reads .*mine.yaml")
	l.replace("common.yaml", "content: hunter2", "content: hunter22")
	l.apply(Options{Names: []string{"S2"}}, false, "s1", `s2:\n  ~ files /etc/motd content: changed\n[^ ]`)
}

func TestARemovedKeyIsGone(t *testing.T) {
	l := newLab(t, "s1")
	s1 := l.machines["s1"]
	left, _ := sshtest.NewKey(t)
	s1.Write(layout.ConfigMount+"/config.d/old.yaml", motd+"ssh_authorized_keys: ["+sshtest.Public(left)+"]")
	l.powerOn().apply(Options{}, false, "", "- users rancher keys: ssh-ed25519", "- files /etc/motd")
	s1.boot()
	s1.Expect("/etc/motd", hosttest.Absent)
	s1.Expect(keysFile, sshtest.Public(l.user.Key)+"\n")

	// Whoever holds the disk can still get in, and is told of an edit that has no effect.
	s1.Write(layout.ConfigMount+"/config.d/rescue.yaml", motd)
	s1.Write(partition, "hostname: other")
	s1.boot()
	s1.Expect("/etc/motd", "hunter2")
	l.status("config.yaml: this has changed, but is not read")

	s1.Write(layout.StateDir+"/applied.json", "{")
	s1.boot()
	s1.Expect(keysFile, sshtest.Public(l.user.Key)+"\n")
	l.started()
	l.apply(Options{}, false, "", "s1: done")
}

func TestBadChangesStop(t *testing.T) {
	l := newLab(t, "s1", "s2", "a1").powerOn()
	stranger, _ := sshtest.NewKey(t)
	for _, c := range []struct{ file, old, text, starts, want string }{
		{"common.yaml", "", "k3s: {config: {kubelet-arg: [deadly=1]}}\n", "s1 s1", "s1: rolled back .*kubelet-arg.*is back"},
		{"common.yaml", sshtest.Public(l.user.Key), sshtest.Public(stranger), "", "s1: .* not logged in .*is back"},
		{"cluster.yaml", "192.0.2.13/24", "192.0.2.13/24, config: [none.yaml]", "", "there is no .*none.yaml"},
		{"cluster.yaml", "192.0.2.12", "192.0.2.99", "", "s2: etcd knows it by its present address"},
		{"common.yaml", "", "k3s: {config: {service-cidr: 10.9.0.0/16}}\n", "", "s1: .* is fixed .* kiln apply --force"},
	} {
		before := l.read(c.file)
		l.replace(c.file, c.old, c.text)
		l.apply(Options{}, true, c.starts, c.want)
		l.write(c.file, before)
	}
	l.apply(Options{}, false, "", "s1, s2, a1: no change")
}

func TestAddresses(t *testing.T) {
	l := newLab(t, "s1", "a1").powerOn()
	l.replace("cluster.yaml", "network: {gateway: 192.0.2.1}\n", "")
	l.replace("cluster.yaml", "192.0.2.12", "198.51.100.12")
	l.apply(Options{Names: []string{"a1"}}, true, "", "a1: went back .* its gateway; it is back")
	l.replace("cluster.yaml", "198.51.100.12", "192.0.2.50")
	l.apply(Options{Names: []string{"a1"}}, false, "a1", `\+ .*Address=192.0.2.50/24`, "a1: done")
}

func TestTheFirstServerLeavesTheFile(t *testing.T) {
	l := newLab(t, "s1", "s2", "s3").powerOn()
	l.replace("cluster.yaml", "- {name: s1, role: server, address: 192.0.2.11/24}\n", "")
	l.apply(Options{}, false, "s2 s3", `\+ k3s cluster-init: true`, `\+ k3s server: https://192.0.2.12:6443`)
}

func TestNotReadyGoesBack(t *testing.T) {
	l := newLab(t, "s1").powerOn()
	l.add("common.yaml", "k3s: {config: {node-label: [cni=broken]}}\n")
	o := Options{Parallel: 1, Timeout: 3 * time.Second, Poll: 100 * time.Millisecond, Plan: io.Discard}
	if err := l.open().Apply(t.Context(), o); err == nil {
		t.Error("a node that is no longer Ready has kept its config")
	}
	l.machines["s1"].Expect(layout.StateDir+"/applied.json", hosttest.Absent)
}

func TestAPowerCutEndsATrial(t *testing.T) {
	l := newLab(t, "s1").powerOn()
	s1 := l.machines["s1"]
	config := []byte(strings.Replace(s1.Read(partition), "ssh_authorized_keys", "timezone: UTC\nssh_authorized_keys", 1))
	ask := func(verb change.Verb, want change.State) {
		t.Helper()
		a, err := s1.node().Change(t.Context(), change.Request{Verb: verb, Config: config, Digest: report.Digest(config)})
		if err != nil || a.State != want {
			t.Fatalf("%s: got %+v, %v, want %s", verb, a, err, want)
		}
	}
	ask(change.Try, change.OnTrial)
	s1.boot()
	ask(change.Keep, change.Absent)
	l.status("s1 .* current")
}

func TestNodesThatAreDown(t *testing.T) {
	l := newLab(t, "s1", "s2", "a1")
	l.machines["s2"].k3sDown.Store(true)
	l.powerOn().add("common.yaml", maxPods)
	l.machines["s1"].off.Store(true)
	l.status(`s1 +server +- +unknown .* no: unreachable`, `s2 .* no: k3s is starting`, `a1 .* yes`, "\ns1: error: ")
	l.apply(Options{}, true, "", `servers gave no answer \(s1\)`)
	l.machines["s1"].off.Store(false)
	l.machines["a1"].off.Store(true)
	l.apply(Options{}, true, "s2 s1", "s2: k3s did not run before", "s1: done", "1 node gave no answer")
	l.machines["a1"].off.Store(false)
	l.apply(Options{}, false, "a1", "s1, s2: no change")
}

func TestAdoption(t *testing.T) {
	l := newLab(t, "s1", "a1")
	const (
		token = "K10" + "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef" + "::server:hunter2"
		port  = "network: {version: 2, ethernets: {eth0: {addresses: [192.0.2.%d/24], gateway4: 192.0.2.1}}}\n"
	)
	s1, a1 := l.machines["s1"], l.machines["a1"]
	s1.Write(partition, l.read("common.yaml")+fmt.Sprintf(port, 11)+"hostname: s1\n"+motd)
	s1.Write(k3s.K3s.ServerDir()+"/token", token+"\n")
	a1.Write(partition, l.read("common.yaml")+fmt.Sprintf(port, 12)+"hostname: a1\n"+
		"k3os: {server_url: 'https://192.0.2.11:6443', token: '"+token+"'}")
	l.powerOn()
	fresh := l.secrets
	l.secrets = nil
	if err := l.open().Adopt(t.Context(), fresh); err == nil || !strings.Contains(err.Error(), "log in once") {
		t.Errorf("with unknown host keys: %v", err)
	}

	known, keys := "", map[string]string{}
	for name, m := range l.machines {
		m.old.Store(true)
		known, keys[name] = known+m.address()+" "+m.Read(file.HostKeyFile+".pub"), m.Read(file.HostKeyFile)
	}
	check(t, os.WriteFile(l.user.KnownHosts, []byte(known), 0o600))
	check(t, l.open().Adopt(t.Context(), fresh))
	if l.secrets = fresh; fresh.Token != "hunter2" || fresh.AgentToken != "" {
		t.Errorf("the tokens are %q and %q", fresh.Token, fresh.AgentToken)
	}
	l.status("s1 .* unknown", "upgrade it first")
	l.apply(Options{}, true, "", "s1, a1: .* upgrade it first")

	s1.old.Store(false)
	a1.old.Store(false)
	l.apply(Options{}, false, "s1 a1", "- files /etc/motd")
	for name, m := range l.machines {
		m.boot()
		m.Expect(file.HostKeyFile, keys[name])
	}
	l.status("s1 .* current", "a1 .* current")
}

func TestACutRotationGoesOn(t *testing.T) {
	l := newLab(t, "s1", "a1").powerOn()
	old := *l.secrets
	var saved []secrets.Secrets
	rotate := func(then func() error) error {
		o := Options{Parallel: 1, Timeout: time.Minute, Poll: time.Millisecond, Plan: io.Discard}
		return l.open().Rotate(t.Context(), o, func() error {
			saved = append(saved, *l.secrets)
			return then()
		})
	}
	if err := rotate(func() error { return errors.New("disk full") }); err == nil || l.started() != "" {
		t.Fatalf("nodes have got tokens that are not stored: %v", err)
	}
	*l.secrets, saved = old, nil
	err := rotate(func() error { l.machines["a1"].off.Store(true); return nil })
	if l.expect(fmt.Sprint(err), "a1 gave no answer"); l.started() != "s1" {
		t.Fatal("the server has not restarted")
	}
	l.machines["a1"].off.Store(false)
	l.apply(Options{}, true, "", "a1: it has other tokens")
	check(t, rotate(func() error { return nil }))
	if len(saved) != 2 || saved[1].Rotating || saved[1].Token != saved[0].Token || saved[0].AgentToken == old.AgentToken {
		t.Errorf("saved %+v", saved)
	}
	l.apply(Options{}, false, "a1", "s1, a1: no change")
}

func TestTwoMembersOfEtcdAreNotRotated(t *testing.T) {
	l := newLab(t, "s1", "s2").powerOn()
	o := Options{Parallel: 1, Timeout: time.Minute, Poll: time.Millisecond, Plan: io.Discard}
	err := l.open().Rotate(t.Context(), o, func() error { return errors.New("new tokens were made") })
	l.expect(fmt.Sprint(err), "first add a third server")
}

func TestKubeconfig(t *testing.T) {
	l := newLab(t, "s1", "s2").powerOn()
	l.machines["s1"].off.Store(true)
	l.machines["s2"].Write(k3s.K3s.Kubeconfig(), `clusters:
- {name: default, cluster: {server: "https://127.0.0.1:6443", certificate-authority-data: Q0E=}}
users:
- {name: default, user: {client-certificate-data: Q0VSVA==, client-key-data: S0VZ, tokenFile: /etc/shadow}}
`)
	for _, host := range []string{"192.0.2.12", "192.0.2.10"} {
		text, err := l.open().Kubeconfig(t.Context())
		check(t, err)
		l.expect(string(text), "server: https://"+host+":6443", "current-context: lab", "client-key-data: S0VZ\n$")
		l.replace("cluster.yaml", "name: lab\n", "name: lab\nvip: 192.0.2.10\n")
	}
}

func TestStatusCells(t *testing.T) {
	now := time.Now()
	r := report.Report{
		Image: report.Image{Name: "lab\x1b", Version: "2"}, VIP: &report.VIP{Held: true},
		Upgrade: report.Upgrade{Trial: &report.Trial{}},
		Health: &report.Health{
			Checked: now, Disk: report.Usage{Used: 1, Size: 4}, LastBackup: now.Add(-5 * time.Hour),
			Etcd:        &report.Etcd{Members: []report.Member{{Up: true}, {Up: true}, {}}},
			Certificate: &report.Certificate{Expires: now.Add(300 * 24 * time.Hour)},
		},
	}
	var out strings.Builder
	row := NodeStatus{Name: "s1", Role: k3s.Server, Config: Current, Reason: "no pod network", Report: &r}
	check(t, Status{Nodes: []NodeStatus{row}}.Print(&out))
	const want = `s1 server+vip lab\x1b 2 current on trial 25% 2/3 300d - 5h no: no pod network`
	if got := strings.Join(strings.Fields(out.String()), " "); !strings.HasSuffix(got, want) {
		t.Errorf("got %s", got)
	}
}
