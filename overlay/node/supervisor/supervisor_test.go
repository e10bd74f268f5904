package supervisor

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"kiln/k3s"
	"kiln/k3s/resolve"
)

// rig is a Supervisor with a clock, and a service whose health depends on the tls-san setting.
type rig struct {
	*Supervisor
	t      *testing.T
	now    time.Time
	starts []string
	health map[string]Health
}

func (r *rig) Start(_ context.Context, s *Setup) error {
	r.starts = append(r.starts, s.Config.Value("tls-san"))
	return nil
}

func (r *rig) Health(_ context.Context, s *Setup) (Health, error) {
	if health, ok := r.health[s.Config.Value("tls-san")]; ok {
		return health, nil
	}
	return Healthy, nil
}

func (*rig) LastError(context.Context, *Setup) string { return "bad flag" }

func (*rig) JoinError(context.Context, *Setup) string { return "not authorized" }

func newRig(t *testing.T) *rig {
	r := &rig{t: t, now: time.Unix(1e9, 0), health: map[string]Health{"deadly": Crashed, "hung": Starting}}
	r.Supervisor = &Supervisor{file: filepath.Join(t.TempDir(), "k3s.json")}
	r.reboot(false)
	return r
}

func (r *rig) reboot(running bool) {
	var err error
	if r.Supervisor, err = New(r, r.file, running); err != nil {
		r.t.Fatal(err)
	}
	r.Root = filepath.Dir(r.file)
}

func setup(text string) *Setup {
	file := k3s.File{Path: k3s.K3s.ConfigFile(), Data: []byte(text)}
	return NewSetup(resolve.Config(k3s.Input{Files: []k3s.File{file}}), "Host", nil)
}

func (r *rig) run(d time.Duration, obstacle string) {
	for end := r.now.Add(d); r.now.Before(end); r.now = r.now.Add(5 * time.Second) {
		if err := r.Step(r.t.Context(), r.now, obstacle); err != nil {
			r.t.Fatal(err)
		}
	}
}

// edit offers a config and lets a minute pass.
func (r *rig) edit(text string) {
	r.Want(setup(text), false)
	r.run(time.Minute, "")
}

func (r *rig) expect(fault string, starts ...string) {
	r.t.Helper()
	if !slices.Equal(r.starts, starts) {
		r.t.Errorf("k3s was started on %q, want %q", r.starts, starts)
	}
	if got := r.Faults().String(); !strings.Contains(got, fault) || fault == "" && got != "" {
		r.t.Errorf("the faults are %q, want %q", got, fault)
	}
	r.starts = nil
}

func TestOnlyRealChangesRestart(t *testing.T) {
	r := newRig(t)
	r.edit("tls-san: a\nnode-label: [x=1, y=2]")
	r.expect("", "a")
	r.edit("# a comment\nnode-label: [y=2, x=1]\ntls-san: [a]")
	r.expect("")
	r.edit("tls-san: b")
	r.expect("", "b")

	for i, text := range []string{"mirrors: {a: {}, b: {}}", "# the same\nmirrors:\n  b: {}\n  a: {}\n"} {
		s := setup("tls-san: b")
		s.Registries = []byte(text)
		r.Want(s, false)
		r.run(time.Minute, "")
		r.expect("", []string{"b"}[i:]...)
	}
}

func TestWaits(t *testing.T) {
	r := newRig(t)
	r.Want(nil, false)
	r.run(time.Hour, "")
	r.Want(setup("tls-san: a"), false)
	r.run(time.Hour, "for a mount")
	if state, detail := r.State(); state != StateWaiting || detail != "for a mount" {
		t.Errorf("k3s is %s %s", state, detail)
	}
	r.expect("")
	r.run(time.Minute, "")
	r.expect("", "a")
}

func TestInvalidConfigKeepsTheLastAcrossReboots(t *testing.T) {
	r := newRig(t)
	r.edit("tls-san: a")
	r.Want(nil, false)
	r.run(time.Minute, "")
	r.expect("", "a")
	r.reboot(false)
	r.run(time.Minute, "")
	r.expect("", "a")
}

func TestRestartedDaemonLeavesK3sAlone(t *testing.T) {
	r := newRig(t)
	r.edit("tls-san: a")
	r.reboot(true)
	r.edit("tls-san: a")
	r.expect("", "a")
}

func TestRollBack(t *testing.T) {
	r := newRig(t)
	r.edit("tls-san: a")
	r.edit("tls-san: deadly")
	r.expect("k3s ended after a change of tls-san (bad flag)", "a", "deadly", "a")

	r.reboot(false)
	r.edit("tls-san: deadly")
	r.expect("rolled back", "a")

	r.Retry()
	r.run(time.Minute, "")
	r.expect("rolled back", "deadly", "a")

	r.edit("tls-san: a")
	r.expect("")
	r.edit("tls-san: hung")
	r.run(trialTime, "")
	r.expect("not healthy within 10 minutes", "hung", "a")
}

func TestTrialSurvivesAPowerCut(t *testing.T) {
	r := newRig(t)
	r.edit("tls-san: a")
	r.Want(setup("tls-san: deadly"), false)
	r.run(time.Second, "")
	r.reboot(false)
	r.edit("tls-san: deadly")
	r.expect("rolled back", "a", "deadly", "deadly", "a")
}

func TestLateCrashCounts(t *testing.T) {
	r := newRig(t)
	r.edit("tls-san: a")
	r.Want(setup("tls-san: b"), false)
	r.run(proofTime/2, "")
	r.health["b"] = Crashed
	r.run(time.Minute, "")
	r.expect("rolled back", "a", "b", "a")
}

func TestOutageIsNotHeldAgainstAConfig(t *testing.T) {
	r := newRig(t)
	r.edit("tls-san: a")
	r.health["a"], r.health["b"] = Starting, Starting
	r.edit("tls-san: b")
	r.run(2*trialTime, "")
	clear(r.health)
	r.run(time.Minute, "")
	r.expect("", "a", "b", "a", "b")
}

func TestProvenConfigIsNotRolledBack(t *testing.T) {
	r := newRig(t)
	r.edit("tls-san: a")
	r.edit("tls-san: b")
	r.health["b"] = Crashed
	r.run(time.Hour, "")
	r.expect("", "a", "b")
	if state, detail := r.State(); state != StateFailing || detail != "bad flag" {
		t.Errorf("k3s is %s: %s", state, detail)
	}
}

func TestFixedSettings(t *testing.T) {
	renamed := setup("tls-san: deadly")
	renamed.NodeName = "other"
	for name, next := range map[string]*Setup{
		"cluster-init": setup("tls-san: deadly\ncluster-init: true"),
		"token":        setup("tls-san: deadly\ntoken: abc"),
		"cluster-cidr": setup("tls-san: deadly\ncluster-cidr: 10.50.0.0/16"),
		"node-name":    setup("tls-san: deadly\nnode-name: other"),
		"host name":    renamed,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.edit("tls-san: a")
			r.reboot(false)
			r.Want(next, false)
			r.run(time.Minute, "")
			r.expect(name, "a", "a")

			// What was forced is not undone, even when it fails.
			r.Want(next, true)
			r.run(time.Hour, "")
			r.expect("", "deadly")
		})
	}
}

func TestNamingTheNodeAsItIsChangesNothingFixed(t *testing.T) {
	r := newRig(t)
	r.edit("tls-san: a")
	r.edit("tls-san: b\nnode-name: host")
	r.expect("", "a", "b")
}

// leave makes a file that k3s would, below its data folder.
func (r *rig) leave(name string) {
	name = filepath.Join(r.Root, "var/lib/rancher/k3s", name)
	if os.MkdirAll(filepath.Dir(name), 0o700) != nil || os.WriteFile(name, nil, 0o600) != nil {
		r.t.Fatalf("cannot write %s", name)
	}
}

func TestNothingIsFixedBeforeItTakesEffect(t *testing.T) {
	const join = "server: https://192.0.2.1:6443\n"
	for _, file := range []string{"agent/serving-kubelet.crt", "server/tls/server-ca.crt", "server/db/state.db"} {
		r := newRig(t)
		r.edit(join + "tls-san: hung\ntoken: wrong")
		// A node that is turned away leaves these.
		r.leave("agent/server-ca.crt")
		r.leave("server/db/etcd/name")
		r.reboot(false)
		r.edit(join + "tls-san: hung\ntoken: right\nnode-name: other")
		r.expect("", "hung", "hung")
		if _, detail := r.State(); detail != "not authorized" {
			t.Errorf("the detail is %q", detail)
		}

		// k3s gets in while the next change waits.
		r.Want(setup(join+"tls-san: a\ntoken: third\nnode-name: other"), false)
		r.run(time.Minute, "for a mount")
		r.leave(file)
		r.run(time.Minute, "")
		r.expect("token is fixed")
	}
}
