//go:build linux

package upgrade

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"kiln/internal/fleet"
	"kiln/overlay/node/report"
)

func newCommand(n *Node) (Command, *surroundings, *strings.Builder) {
	out := &strings.Builder{}
	status := func(context.Context) (report.Report, error) {
		r := running
		r.Upgrade.DeadlineSeconds = 1200
		return r, nil
	}
	return Command{Node: n, Setup: server, Status: status, Out: out}, surround(n), out
}

func TestUpgradeAndRollBack(t *testing.T) {
	m, n, images := series(t, uefi)
	c, around, out := newCommand(n)
	must(t, c.Upgrade(t.Context(), Request{Source: images[1].file(t, testKey)}))
	around.want(t, "reboot")
	want := regexp.MustCompile(`(?s)^fetching.*Fetched \d+ bytes.*tries edge 2.0.0.*back to edge 1.0.0.\nRebooting\n$`)
	if r, err := n.Record(); err != nil || r.Trial.Before != Healthy || !want.MatchString(out.String()) {
		t.Errorf("the trial is %+v (%v), after\n%s", r.Trial, err, out)
	}
	c, around, _ = newCommand(m.pass(images[1]))
	if m.init.Deadline != 20*time.Minute {
		t.Errorf("the trial had a deadline of %s, not the config's", m.init.Deadline)
	}
	must(t, c.Rollback(t.Context(), true))
	around.want(t, "")
	m.pass(images[0])
}

func TestARollbackEndsATrial(t *testing.T) {
	m, n, images := series(t, uefi)
	c, around, _ := newCommand(n)
	must(t, c.Upgrade(t.Context(), Request{Source: images[1].file(t, nil), Unsigned: true, NoReboot: true}))
	around.want(t, "")
	n, _ = m.start()
	c, around, _ = newCommand(n)
	wantError(t, c.Rollback(t.Context(), true), "takes a reboot")
	must(t, c.Rollback(t.Context(), false))
	around.want(t, "reboot")
	wantError(t, n.Commit(), "given up")
	if r, err := m.wantDefault(images[0]).Record(); err != nil || !strings.Contains(r.Last.Reason, "by hand") {
		t.Errorf("the outcome is %+v (%v)", r.Last, err)
	}
}

func TestAnUpgradeThatLeadsToNoTrial(t *testing.T) {
	_, n, images := series(t, uefi)
	c, around, out := newCommand(n)
	must(t, c.Upgrade(t.Context(), Request{Source: images[0].file(t, testKey)}))
	wantError(t, c.Upgrade(t.Context(), Request{Source: "os/edge:2", Unsigned: true}), "for files alone")
	if r, err := n.Record(); err != nil || r.Last != nil || out.String() != "The node already runs edge 1.0.0\n" {
		t.Errorf("the record is %+v (%v), after %q", r, err, out)
	}

	// The capitals keep this from being a name in a registry.
	t.Chdir(t.TempDir())
	must(t, os.Rename(images[1].file(t, testKey), "EDGE.update"))
	wantError(t, c.Upgrade(t.Context(), Request{Source: "EDGE.update", ID: "r1"}), "not a name in a registry")
	if r, err := n.Record(); err != nil || r.Trial != nil || r.Answer.Request != "r1" || r.Answer.Result != fleet.Failed {
		t.Errorf("a rollout's request for a file leaves %+v (%v)", r, err)
	}
	around.want(t, "")
}
