// Package progress tells the user what a long piece of work is doing.
package progress

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/term"

	"kiln/internal/diag"
)

const (
	// heartbeat is how often a running step says in a line where it stands, and redraw how often its bar does.
	heartbeat, redraw = 10 * time.Second, 200 * time.Millisecond
	// A bar's line has lineWidth columns, of which the bar itself takes barWidth.
	barWidth, lineWidth = 25, 79
)

// Reporter writes plain lines, which suit a terminal and a log alike. On a terminal, one step of known size
// at a time has a bar below them. A nil Reporter says nothing.
type Reporter struct {
	mu       sync.Mutex
	out      io.Writer
	terminal bool
	// bar is the step whose bar is on the last line, if one is.
	bar *Step
}

// New returns a Reporter that writes to out, which may be nil.
func New(out io.Writer) *Reporter {
	if out == nil {
		return nil
	}
	file, ok := out.(*os.File)
	return &Reporter{out: out, terminal: ok && term.IsTerminal(int(file.Fd()))}
}

// Printf writes one line.
func (r *Reporter) Printf(format string, args ...any) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.erase(r.bar)
	fmt.Fprintln(r.out, diag.Printable(fmt.Sprintf(format, args...)))
}

// Warnf writes one warning.
func (r *Reporter) Warnf(format string, args ...any) { r.Printf("warning: "+format, args...) }

// Check writes the warnings among found, and returns the errors.
func (r *Reporter) Check(found diag.List) error {
	for _, d := range found {
		if d.Severity == diag.Warning {
			r.Warnf("%v", d)
		}
	}
	return found.Err()
}

// draw shows a step's bar, unless another step's is there.
func (r *Reporter) draw(s *Step) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.bar == nil || r.bar == s {
		r.bar = s
		percent := s.percent()
		line := fmt.Sprintf("[%-*s] %3d%% %s", barWidth, strings.Repeat("#", percent*barWidth/100), percent, s.title)
		fmt.Fprintf(r.out, "\r%.*s", lineWidth, diag.Printable(line))
	}
}

// erase removes a step's bar, if that is shown. The caller holds mu.
func (r *Reporter) erase(s *Step) {
	if s != nil && r.bar == s {
		r.bar = nil
		fmt.Fprintf(r.out, "\r%*s\r", lineWidth, "")
	}
}

// Step is a piece of work under way.
type Step struct {
	title   string
	total   int64
	done    atomic.Int64
	stop    chan struct{}
	running sync.WaitGroup
}

// Start announces a step of total units of work, or 0 if that is not known. The caller must End it.
func (r *Reporter) Start(title string, total int64) *Step {
	step := &Step{title: title, total: total, stop: make(chan struct{})}
	if r != nil {
		r.Printf("%s", title)
		step.running.Go(func() { r.follow(step) })
	}
	return step
}

// follow says where a step stands until it ends.
func (r *Reporter) follow(s *Step) {
	began, interval, hasBar := time.Now(), heartbeat, r.terminal && s.total > 0
	if hasBar {
		interval = redraw
	}
	for ticks := time.Tick(interval); ; {
		select {
		case <-s.stop:
			r.mu.Lock()
			defer r.mu.Unlock()
			r.erase(s)
			return
		case <-ticks:
		}
		switch elapsed := time.Since(began).Round(time.Second); {
		case hasBar:
			r.draw(s)
		case s.total > 0:
			r.Printf("  %s: %d%% after %s", s.title, s.percent(), elapsed)
		default:
			r.Printf("  %s: %s so far", s.title, elapsed)
		}
	}
}

func (s *Step) percent() int { return int(min(s.done.Load()*100/s.total, 100)) }

// Add records n more units of work as done.
func (s *Step) Add(n int64) { s.done.Add(n) }

// Write counts bytes as units of work.
func (s *Step) Write(p []byte) (int, error) {
	s.Add(int64(len(p)))
	return len(p), nil
}

// End stops the step's reports.
func (s *Step) End() {
	close(s.stop)
	s.running.Wait()
}
