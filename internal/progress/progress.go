// Package progress tells the user what a long piece of work is doing.
package progress

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"kiln/internal/diag"
)

// heartbeat is how often a running step says where it stands.
const heartbeat = 10 * time.Second

// Reporter writes plain lines, which suit a terminal and a log alike. A nil Reporter says nothing.
type Reporter struct {
	mu  sync.Mutex
	out io.Writer
}

// New returns a Reporter that writes to out.
func New(out io.Writer) *Reporter { return &Reporter{out: out} }

// Printf writes one line.
func (r *Reporter) Printf(format string, args ...any) {
	if r == nil || r.out == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	fmt.Fprintln(r.out, diag.Printable(fmt.Sprintf(format, args...)))
}

// Warnf writes one warning.
func (r *Reporter) Warnf(format string, args ...any) { r.Printf("warning: "+format, args...) }

// Step is a piece of work under way.
type Step struct {
	done atomic.Int64
	stop chan struct{}
}

// Start announces a step of total units of work, or 0 if that is not known. The caller must End it.
func (r *Reporter) Start(title string, total int64) *Step {
	r.Printf("%s", title)
	step, began := &Step{stop: make(chan struct{})}, time.Now()
	go func() {
		ticker := time.NewTicker(heartbeat)
		defer ticker.Stop()
		for {
			select {
			case <-step.stop:
				return
			case <-ticker.C:
				elapsed := time.Since(began).Round(time.Second)
				if total > 0 {
					r.Printf("  %s: %d%% after %s", title, min(step.done.Load()*100/total, 100), elapsed)
				} else {
					r.Printf("  %s: %s so far", title, elapsed)
				}
			}
		}
	}()
	return step
}

// Add records n more units of work as done.
func (s *Step) Add(n int64) { s.done.Add(n) }

// Write counts bytes as units of work.
func (s *Step) Write(p []byte) (int, error) {
	s.Add(int64(len(p)))
	return len(p), nil
}

// End stops the step's reports.
func (s *Step) End() { close(s.stop) }
