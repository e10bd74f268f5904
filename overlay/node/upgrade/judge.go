//go:build linux

package upgrade

import (
	"context"
	"fmt"
	"slices"
	"time"

	"kiln/internal/diag"
	"kiln/internal/update"
	"kiln/overlay/node/report"
	"kiln/overlay/node/supervisor"
)

// Standing is how a node is doing at one moment.
type Standing struct {
	Level Level
	// Lack says what keeps the node from being Healthy.
	Lack string
	// Failing means that k3s keeps ending by itself.
	Failing bool
	// EtcdCluster is the version that etcd's members have agreed on, if it is known.
	EtcdCluster string
}

// standing says how well a node is doing, by a report and by asking the API.
func (n *Node) standing(ctx context.Context, r report.Report, setup *supervisor.Setup) Standing {
	s := Standing{Lack: "k3s is " + r.K3s.Summary(), Failing: r.K3s.State == supervisor.StateFailing}
	if setup == nil {
		return s
	}
	reached, err := n.probe(ctx, setup, n.BootID)
	if reached {
		s.Level = Reachable
	}
	switch {
	case r.K3s.State != supervisor.StateRunning:
	case err != nil:
		s.Lack = err.Error()
	case !r.K3s.AsConfigured:
		s.Lack = "k3s runs on an earlier config"
		isError := func(d diag.Diagnostic) bool { return d.Severity == diag.Error }
		if i := slices.IndexFunc(r.Diagnostics, isError); i >= 0 {
			s.Lack += " (" + r.Diagnostics[i].Error() + ")"
		}
	case !r.K3s.Proven:
		s.Lack = "k3s has only just started"
	default:
		s.Level, s.Lack = Healthy, ""
	}
	return s
}

// Verdict is what to do about a trial.
type Verdict int

// The verdicts.
const (
	Wait Verdict = iota
	Keep
	FallBack
)

// Judge decides on a trial, some time after the kernel's start, and says why.
func (t *Trial) Judge(s Standing, uptime time.Duration) (Verdict, string) {
	switch {
	case t.Fault != "":
		return FallBack, t.Fault
	case s.Level == Healthy:
		return Keep, ""
	case !t.Rehearsal && update.MinorStep(t.Etcd, s.EtcdCluster) > 0:
		// etcd moves up once its last member has, and no earlier etcd starts on its data after that.
		return Keep, ""
	case uptime < t.Deadline:
		return Wait, fmt.Sprintf("%s; the deadline is %s after boot", s.Lack, t.Deadline)
	case s.Level < t.Before || s.Failing:
		return FallBack, fmt.Sprintf("at the deadline of %s, %s", t.Deadline, s.Lack)
	}
	return Wait, s.Lack + ", but the node did no better before the upgrade, so it stays on trial until it is healthy"
}
