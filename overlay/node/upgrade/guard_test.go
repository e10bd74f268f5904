//go:build linux

package upgrade

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"kiln/internal/fleet"
	"kiln/internal/manifest"
	"kiln/k3s"
	"kiln/overlay/boot/watchdog"
	"kiln/overlay/node/report"
	"kiln/overlay/node/supervisor"
)

// surroundings play a booted machine and its cluster.
type surroundings struct {
	mu sync.Mutex
	// fault is what the API says of the node, and nodes its list of all.
	fault error
	nodes string
	// events are what has been announced, and done to the machine.
	events  []string
	lastPet time.Time
	silence time.Duration
}

func surround(n *Node) *surroundings {
	s, booted := &surroundings{nodes: "{}"}, time.Now()
	n.system = system{
		probe: func(context.Context, *supervisor.Setup, string) (bool, error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			return true, s.fault
		},
		get: func(_ context.Context, _ *supervisor.Setup, _ string, out any) error {
			s.mu.Lock()
			defer s.mu.Unlock()
			return json.Unmarshal([]byte(s.nodes), out)
		},
		apiVersion:   func(context.Context, *supervisor.Setup) string { return "" },
		datastore:    func(context.Context, *supervisor.Setup) (string, bool) { return "", false },
		etcdVersions: func(context.Context) (string, string) { return "", "" },
		uptime:       func() time.Duration { return time.Since(booted) },
		reboot:       func(context.Context) error { s.note("reboot"); return nil },
		forceReboot:  func(context.Context) { s.note("forced reboot") },
		watchdogs:    s,
	}
	return s
}

func (s *surroundings) set(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *surroundings) note(event string) { s.set(func() { s.events = append(s.events, event) }) }

func (s *surroundings) Pet() {
	s.set(func() {
		if !s.lastPet.IsZero() {
			s.silence = max(s.silence, time.Since(s.lastPet))
		}
		s.lastPet = time.Now()
	})
}

func (s *surroundings) Release(keepSoft bool) {
	s.note(map[bool]string{true: "soft watchdog left", false: "watchdogs stopped"}[keepSoft])
}

func (s *surroundings) want(t *testing.T, pattern string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := strings.Join(s.events, "; "); !regexp.MustCompile("^" + pattern + "$").MatchString(got) {
		t.Errorf("the events are %q, want %q", got, pattern)
	}
	if s.silence > watchdog.Interval {
		t.Errorf("the watchdogs were left alone for %s", s.silence)
	}
}

var (
	running = report.Report{K3s: report.K3s{State: supervisor.StateRunning, Proven: true, AsConfigured: true}}
	server  = &supervisor.Setup{Config: &k3s.Config{Role: k3s.Server}, NodeName: "self"}
)

// guarded is a machine that has booted the trial of its second image, with a deadline of a minute.
type guarded struct {
	*machine
	*surroundings
	*Guard
	// stop ends the daemon.
	stop func()
}

// withTrial runs a test on a clock of its own. Setting up may change the machine before its daemon starts.
func withTrial(t *testing.T, before Level, setUp func(*machine, *Node), test func(*testing.T, *guarded)) {
	synctest.Test(t, func(t *testing.T) {
		m, n, images := series(t, uefi)
		m.prepare(n, images[1], Conditions{Before: before, Deadline: time.Minute})
		if n = m.boot(); setUp != nil {
			setUp(m, n)
		}
		g := &guarded{machine: m}
		g.startDaemon(t, n)
		test(t, g)
	})
}

func (g *guarded) startDaemon(t *testing.T, n *Node) {
	g.surroundings = surround(n)
	g.Guard = NewGuard(n, g.note)
	ctx, cancel := context.WithCancel(t.Context())
	join := g.Start(ctx)
	g.stop = func() { cancel(); join() }
	t.Cleanup(g.stop)
}

// wantStatus lets time pass, and then looks for a text in the guard's status.
func (g *guarded) wantStatus(t *testing.T, after time.Duration, want string) {
	t.Helper()
	time.Sleep(after)
	synctest.Wait()
	status, err := g.Status()
	must(t, err)
	if text, _ := json.Marshal(status); !strings.Contains(string(text), want) {
		t.Errorf("the status is %s, want %s in it", text, want)
	}
}

func (g *guarded) wantFallback(t *testing.T, reason string) {
	t.Helper()
	r, err := g.wantDefault(g.images[0]).Record()
	if err != nil || r.Last == nil || r.Last.Result != fleet.FellBack || !strings.Contains(r.Last.Reason, reason) {
		t.Errorf("the outcome is %+v (%v), want a fallback with %q", r.Last, err, reason)
	}
}

func TestTheGuardKeepsAHealthyImage(t *testing.T) {
	withTrial(t, Healthy, nil, func(t *testing.T, g *guarded) {
		g.wantStatus(t, 10*time.Second, "set-up has not ended")
		unproven := running
		unproven.K3s.Proven = false
		g.Observe(unproven, server)
		if g.wantStatus(t, 10*time.Second, "only just started"); !g.Holds() {
			t.Error("a trial may change the addons")
		}
		g.want(t, "")

		g.Observe(running, server)
		g.wantStatus(t, 10*time.Second, `{"previous":"edge 1.0.0","last":{"image":"edge 2.0.0","result":"good"`)
		g.want(t, "edge 2.0.0 has passed its trial.*; watchdogs stopped")
		if g.Holds() || len(g.HoldChanged) == 0 {
			t.Error("the hold has not ended, or nobody is told")
		}
		g.wantDefault(g.images[1])
	})
}

func TestTheGuardFallsBackAtTheDeadline(t *testing.T) {
	withTrial(t, Healthy, nil, func(t *testing.T, g *guarded) {
		g.set(func() { g.fault = errors.New("the node is not Ready") })
		g.Observe(running, server)
		g.wantStatus(t, 59*time.Second, "the node is not Ready; the deadline is 1m0s after boot")
		g.want(t, "")
		g.wantStatus(t, retryPause, `"fallback":"edge 1.0.0"`)
		g.want(t, "going back.*not Ready; soft watchdog left; forced reboot")
		g.wantFallback(t, "at the deadline of 1m0s, the node is not Ready")
	})
}

func TestTheGuardWaitsForANodeThatWasNoBetterBefore(t *testing.T) {
	withTrial(t, Reachable, nil, func(t *testing.T, g *guarded) {
		g.set(func() { g.fault = errors.New("the node is not Ready") })
		g.Observe(running, server)
		g.wantStatus(t, 10*time.Minute, "stays on trial until it is healthy")
		g.set(func() { g.fault = nil })
		g.wantStatus(t, retryPause, `"result":"good"`)
		g.want(t, ".*has passed its trial.*; watchdogs stopped")
	})
}

func TestTheGuardFallsBackAtOnceFromAnUnreadableRoot(t *testing.T) {
	damage := func(m *machine, n *Node) { n.RootDevice = m.dir }
	withTrial(t, Healthy, damage, func(t *testing.T, g *guarded) {
		synctest.Wait()
		g.want(t, "going back.*its root is damaged.*; soft watchdog left; forced reboot")
		g.wantFallback(t, "its root is damaged")
	})
}

func TestAnUnreadableRecordLeavesTheWatchdogToRunOut(t *testing.T) {
	damage := func(m *machine, _ *Node) { m.write("state/"+RecordName, "{") }
	withTrial(t, Healthy, damage, func(t *testing.T, g *guarded) {
		g.Observe(running, server)
		time.Sleep(time.Minute)
		if g.want(t, ""); !g.lastPet.IsZero() {
			t.Error("the watchdog has been put off")
		}
	})
}

func TestATrialOutlastsARestartOfTheDaemon(t *testing.T) {
	withTrial(t, Healthy, nil, func(t *testing.T, g *guarded) {
		g.stop()
		g.want(t, "soft watchdog left")
		again := *g.Node
		g.startDaemon(t, &again)
		g.Observe(running, server)
		g.wantStatus(t, 10*time.Second, `"result":"good"`)

		// It may also have ended before it could stop the watchdog.
		g.stop()
		once := *g.Node
		g.startDaemon(t, &once)
		g.want(t, "watchdogs stopped")
	})
}

func TestTheGuardHoldsTheAddonsForANodeThatIsBehind(t *testing.T) {
	preload := func(_ *machine, n *Node) { n.Preloaded = []manifest.Image{{Name: "coredns:2"}} }
	withTrial(t, Healthy, preload, func(t *testing.T, g *guarded) {
		const status = `{"format": 1, "image": {"name": "edge", "version": "1.0.0"}}`
		g.set(func() {
			g.nodes = fmt.Sprintf(`{"items": [{"metadata": {"name": "late", "annotations": {"kiln/status": %q}}}]}`, status)
		})
		g.Observe(running, server)
		g.wantStatus(t, time.Minute, "wait for the nodes that lack this image's container images (1, late among them)")

		g.stop()
		nodes, rebooted := g.nodes, g.boot()
		rebooted.Preloaded = g.Preloaded
		g.startDaemon(t, rebooted)
		g.set(func() { g.nodes = nodes })
		g.wantStatus(t, time.Second, "addons and components wait for k3s")
		g.Observe(running, server)
		g.wantStatus(t, holdPause, "late among them")

		g.set(func() { g.nodes = "{}" })
		g.wantStatus(t, holdPause, `{"previous"`)
		if r, err := g.Record(); g.Holds() || r.HeldFrom != nil || err != nil {
			t.Errorf("the hold has not ended: %+v, %v", r, err)
		}
	})
}
