package main

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"sync"

	"golang.org/x/term"

	"kiln/overlay/node/report"
)

var colours = regexp.MustCompile(`\x1b\[[0-9;]*m`)

// display shows a node's screen. What is written to it stays below each new screen.
type display struct {
	out      io.Writer
	terminal bool

	lock  sync.Mutex
	below []byte
}

func newDisplay(out io.Writer) *display {
	file, ok := out.(*os.File)
	return &display{out: out, terminal: ok && term.IsTerminal(int(file.Fd()))}
}

func (d *display) Write(text []byte) (int, error) {
	d.lock.Lock()
	defer d.lock.Unlock()
	d.below = append(d.below, text...)
	return d.out.Write(text)
}

// draw replaces the last screen on a terminal, and elsewhere adds plain text.
func (d *display) draw(screen string) {
	d.lock.Lock()
	defer d.lock.Unlock()
	if d.terminal {
		fmt.Fprintf(d.out, "%s%s%s", report.Clear, screen, d.below)
	} else {
		fmt.Fprint(d.out, colours.ReplaceAllString(screen, ""))
	}
}
