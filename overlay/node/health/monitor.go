//go:build linux

package health

import (
	"context"
	"runtime/debug"
	"sync/atomic"
	"time"

	"kiln/internal/wait"
	"kiln/overlay/node/report"
)

// The pauses between two checks: while a running node is not Ready, and otherwise.
const (
	busyPause = 15 * time.Second
	restPause = time.Minute
)

// Monitor checks a node in the background, so that the daemon's loop never waits for the API.
type Monitor struct {
	subject atomic.Pointer[Subject]
	last    atomic.Pointer[report.Health]
	wake    wait.Signal
}

// NewMonitor returns a monitor that checks nothing until it has a subject and runs.
func NewMonitor() *Monitor { return &Monitor{wake: wait.NewSignal()} }

// Latest returns the last check, or nil, and has a subject that has changed checked at once.
func (m *Monitor) Latest(s Subject) *report.Health {
	if old := m.subject.Swap(&s); old == nil || *old != s {
		m.wake.Raise()
	}
	return m.last.Load()
}

// Run calls checked after each check, until ctx ends.
func (m *Monitor) Run(ctx context.Context, checked func()) {
	var last Subject
	for pause := restPause; ctx.Err() == nil; {
		m.wake.Sleep(ctx, pause)
		s := m.subject.Load()
		if s == nil {
			continue
		}
		h := Check(ctx, *s, nil)
		if ctx.Err() != nil {
			return
		}
		m.last.Store(h)
		checked()
		if pause = restPause; s.Running && !h.Ready {
			pause = busyPause
		}
		// A daemon that allocates so little would keep what its start took for hours.
		debug.FreeOSMemory()
		if s.Running && *s != last { // k3s has come up, so the config has been dealt with
			pageOutProgram()
		}
		last = *s
	}
}
