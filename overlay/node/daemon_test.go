//go:build linux

package node

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/k3s"
	"kiln/overlay/config/plan"
	"kiln/overlay/node/addons/status"
	"kiln/overlay/node/datasource"
	"kiln/overlay/node/host/hosttest"
	"kiln/overlay/node/nettrial"
	"kiln/overlay/node/report"
	"kiln/overlay/node/route"
	"kiln/overlay/node/supervisor"
	"kiln/overlay/node/upgrade"
)

const (
	configFile = "/boot/config/config.yaml"
	linkFile   = "/etc/systemd/network/10-kiln-eth0.network"
	keysFile   = "/etc/ssh/authorized_keys.d/rancher"
	key        = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIHh4eHh4eHh4eHh4eHh4eHh4eHh4eHh4eHh4eHh4eHh4 test"
	keyConfig  = "ssh_authorized_keys: [" + key + "]\n"
)

var dropinFile, registriesFile = k3s.K3s.DropinDir() + "/90-mine.yaml", k3s.K3s.RegistriesFile()

// node is a Daemon on a folder, with a k3s that is healthy unless its token is wrong.
type node struct {
	*Daemon
	*hosttest.System
	t    *testing.T
	now  time.Time
	ip   string
	load loadFunc
	// cutOff is an address in the network config from which nobody is reached.
	cutOff string
	// hurried lets time pass while commands run.
	hurried bool
	// starts holds the role, name and tls-san of each start.
	starts []string
}

func (n *node) Start(_ context.Context, s *supervisor.Setup) error {
	n.starts = append(n.starts, strings.TrimSpace(string(s.Config.Role)+" "+s.NodeName+" "+s.Config.Value("tls-san")))
	return nil
}

func (*node) Health(_ context.Context, s *supervisor.Setup) (supervisor.Health, error) {
	if s.Config.Value("token") == "wrong-tokn" {
		return supervisor.Starting, nil
	}
	return supervisor.Healthy, nil
}

func (*node) LastError(context.Context, *supervisor.Setup) string { return "" }

func (*node) JoinError(context.Context, *supervisor.Setup) string { return "" }

func (*node) Findings() ([]status.Addon, diag.List) { return nil, nil }

func (n *node) shown() report.Report { return n.publisher.Last }

func (n *node) probe(context.Context, []string) nettrial.Reach {
	if n.cutOff != "" && strings.Contains(n.Read(linkFile), n.cutOff) {
		return nil
	}
	return nettrial.Reach{nettrial.Gateway: nettrial.Answers}
}

func newNode(t *testing.T, config string) *node {
	n := &node{System: hosttest.New(t), t: t, now: time.Unix(1e9, 0), ip: "10.0.0.2"}
	n.load = func(context.Context, datasource.Options) ([]plan.Source, error) { return nil, nil }
	n.Write("/proc/net/route", "eth0\t00000000\t0100000A\t0003\t0\t0\t1024\t00000000\t0\t0\t0\n")
	n.Write(configFile, config)
	return n
}

func (n *node) powerOn() *node {
	n.Reboot()
	slots := &upgrade.Node{StateDir: n.Root + layout.StateDir, RunDir: n.Root + layout.RunDir}
	n.Daemon = NewDaemon(Parts{
		Root: n.Root, System: n.System, K3s: n, Guard: upgrade.NewGuard(slots, func(string) {}),
		Image: &manifest.Manifest{Components: k3s.K3s.ComponentNames(), Persist: []string{k3s.K3s.ConfigDir}},
		Probe: n.probe, Load: n.load,
		Links: func() []route.Link {
			return []route.Link{{Name: "eth0", Addresses: []netip.Addr{netip.MustParseAddr(n.ip)}}}
		},
	})
	n.began = n.now
	n.apply(false)
	return n
}

// apply reloads and lets a minute pass.
func (n *node) apply(force bool) {
	n.reload(n.t.Context(), force)
	for end := n.now.Add(time.Minute); n.now.Before(end); {
		n.now = n.now.Add(n.step(n.t.Context(), n.now))
		if !n.hurried {
			n.commands.group.Wait()
		}
	}
}

func (n *node) edit(path, text string) {
	n.Write(path, text)
	n.apply(false)
}

// expect checks a part of the report, and the starts since the last call.
func (n *node) expect(shown string, starts ...string) {
	n.t.Helper()
	text := n.shown().String()
	if !slices.Equal(n.starts, starts) || !strings.Contains(text, shown) || strings.Contains(text, "hunter2") {
		n.t.Errorf("k3s was started as %q, want %q and %q in:\n%s", n.starts, starts, shown, n.shown())
	}
	n.starts = nil
}

func TestNoConfigGivesALastingUniqueName(t *testing.T) {
	a, b := newNode(t, "").powerOn(), newNode(t, "").powerOn()
	name := a.Name
	if name == b.Name {
		t.Errorf("both nodes are called %s", name)
	}
	a.powerOn().expect("running", "server "+name, "server "+name)
}

func TestBrokenAgentWaitsAndLetsItsOwnerIn(t *testing.T) {
	n := newNode(t, keyConfig+"hostname: n1\nk3os:\n  token: hunter2\n  k3s_args: [agent]\n").powerOn()
	n.expect("waiting for a config without errors")
	n.Expect(keysFile, key+"\n")
	n.edit(configFile, n.Read(configFile)+"  server_url: https://10.0.0.1:6443\n")
	n.expect("running", "agent n1")
	dropins, _ := os.ReadDir(n.path(k3s.K3s.DropinDir()))
	if info, err := dropins[0].Info(); err != nil || info.Mode() != 0o600 {
		t.Errorf("the drop-in is %v, %v", info, err)
	}
}

func TestBrokenEditChangesNothing(t *testing.T) {
	n := newNode(t, keyConfig+"hostname: n1\nk3s: {config: {tls-san: a}}").powerOn()
	n.edit(configFile, "hostname: [")
	n.expect("error: "+configFile, "server n1 a")
	n.Expect(keysFile, key+"\n")
	n.powerOn().expect("last valid one stays", "server n1 a")
	n.Expect(keysFile, key+"\n")
}

func TestHandWrittenFiles(t *testing.T) {
	n := newNode(t, "hostname: n1").powerOn()
	n.edit(dropinFile, "tls-san: a")
	n.edit(dropinFile, "# why\ntls-san: a")
	n.expect(dropinFile, "server n1", "server n1 a")

	n.edit(dropinFile, "disable: ['']")
	n.edit(configFile, keyConfig+"hostname: n1")
	n.expect("error: " + dropinFile)
	n.Expect(keysFile, key+"\n")
	n.powerOn().expect("error: "+dropinFile, "server n1 a")
	n.Expect(dropinFile, "disable: ['']")

	n.edit(dropinFile, "tls-san: a")
	n.edit(registriesFile, "mirrors: [")
	n.expect("error: " + registriesFile)
	n.edit(registriesFile, "mirrors: {docker.io: {}}")
	n.expect("running", "server n1 a")
}

func TestSavingAnotherWayRestartsNothing(t *testing.T) {
	texts := map[string]string{
		configFile: "hostname: n1\n", dropinFile: "tls-san:\n  - a\n", registriesFile: "mirrors:\n  docker.io: {}\n",
	}
	n := newNode(t, "")
	for path, text := range texts {
		n.Write(path, text)
	}
	n.powerOn()
	for _, save := range []func(string) string{
		func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") },
		func(text string) string { return "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00" },
	} {
		for path, text := range texts {
			n.edit(path, save(text))
			if err := n.shown().Diagnostics.Err(); err != nil {
				t.Error(err)
			}
		}
	}
	n.expect("running", "server n1 a")
}

func TestDroppedWriteFileLeavesK3s(t *testing.T) {
	n := newNode(t, "hostname: n1\nwrite_files: [{path: "+k3s.K3s.ConfigFile()+", content: 'tls-san: a'}]").powerOn()
	n.edit(configFile, "hostname: n1")
	n.expect("running", "server n1 a", "server n1")
}

func TestNameAndRoleAreFixed(t *testing.T) {
	n := newNode(t, "hostname: n1").powerOn()
	n.edit(configFile, "hostname: n2")
	n.powerOn().expect("apply --force", "server n1", "server n1")
	n.Expect("/etc/hostname", "n1\n")
	n.apply(true)
	n.expect("running", "server n2")
	n.Expect("/etc/hostname", "n2\n")

	n = newNode(t, "hostname: n1\nk3os: {server_url: 'https://10.0.0.1:6443', token: hunter2}").powerOn()
	n.Write(configFile, "")
	n.powerOn().expect("the role (agent) is fixed", "agent n1", "agent n1")
}

func TestAgentThatNeverJoinedTakesAnyEdit(t *testing.T) {
	const agent = "k3s: {role: agent, server_url: 'https://10.0.0.1:6443', token: %s}\nhostname: %s"
	for start, config := range map[string]string{
		"agent n1":  fmt.Sprintf(agent, "hunter2", "n1"),
		"agent n2":  fmt.Sprintf(agent, "hunter2", "n2"),
		"server n1": "hostname: n1",
	} {
		n := newNode(t, fmt.Sprintf(agent, "wrong-tokn", "n1")).powerOn()
		n.edit(configFile, config)
		n.expect("running", "agent n1", start)
	}
}

func TestLateDataSourceGivesAnAgent(t *testing.T) {
	n := newNode(t, "hostname: n1")
	var up atomic.Bool
	n.load = func(_ context.Context, o datasource.Options) ([]plan.Source, error) {
		drive := []plan.Source{{Name: "drive", Data: []byte("k3os: {data_sources: ['http://seed.invalid/']}")}}
		if len(o.Named) == 0 {
			return drive, nil
		} else if !up.Load() {
			return drive, errors.New("no answer")
		}
		const served = "k3os: {server_url: 'https://10.0.0.1:6443', token: hunter2}\nbootcmd: [echo x >>log]"
		return append(drive, plan.Source{Name: "URL", Data: []byte(served)}), nil
	}
	n.powerOn().expect("waiting for the data source: no answer")
	up.Store(true)
	for n.unread != nil {
		<-n.fetched
		n.apply(false)
	}
	n.expect("running", "agent n1")
	n.Expect("/log", "x\n")
}

func TestCommandsRunBeforeK3sAndMayConfigureIt(t *testing.T) {
	command := "mkdir -p ." + k3s.K3s.DropinDir() + "; echo tls-san: a >." + dropinFile
	n := newNode(t, "hostname: n1\nrun_cmd: ['"+command+"']").powerOn()
	n.expect("running", "server n1 a")
}

func TestK3sWaitsForMounts(t *testing.T) {
	n := newNode(t, "hostname: n1\nmounts: [[/dev/vdb, /mnt/data, ext4]]").powerOn()
	n.expect("there is no /dev/vdb yet")
	n.Mounts["/mnt/data"] = true
	n.apply(false)
	n.expect("running", "server n1")
}

func TestK3sFollowsAddressAndClock(t *testing.T) {
	n := newNode(t, "hostname: n1").powerOn()
	n.ip = "10.0.0.3"
	n.apply(false)
	n.now = n.now.AddDate(2, 0, 0)
	n.apply(false)
	n.expect("10.0.0.3", "server n1", "server n1", "server n1")
}

func TestDamagedRecordStartsNothing(t *testing.T) {
	n := newNode(t, keyConfig)
	n.Write(supervisorFile, "{")
	n.powerOn().expect("k3s.json is damaged")
	n.Expect(keysFile, key+"\n")
}
