package progress

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAStepShowsABarOnATerminalAndLinesElsewhere(t *testing.T) {
	bar, erased := "\r[#####                    ]  20% writing", "\r"+strings.Repeat(" ", lineWidth)+"\r"
	for _, c := range []struct {
		terminal bool
		interval time.Duration
		want     string
	}{
		{true, redraw, "writing\n" + bar + erased + "note\n" + bar + erased},
		{false, heartbeat, "writing\n  writing: 20% after 10s\nnote\n  writing: 20% after 20s\n"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var screen strings.Builder
			r := &Reporter{out: &screen, terminal: c.terminal}
			step := r.Start("writing", 5)
			step.Add(1)
			time.Sleep(c.interval * 3 / 2)
			r.Printf("note")
			time.Sleep(c.interval)
			step.End()
			if screen.String() != c.want {
				t.Errorf("got %q, want %q", &screen, c.want)
			}
		})
	}
}
