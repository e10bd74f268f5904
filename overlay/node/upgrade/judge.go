//go:build linux

package upgrade

import (
	"fmt"
	"time"

	"kiln/internal/update"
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
	return Wait, fmt.Sprintf("%s, but the node did no better before the upgrade, so it stays on trial until it is healthy", s.Lack)
}
