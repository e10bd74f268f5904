package flash

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"kiln/internal/diag"
	"kiln/internal/progress"
)

const barWidth = 25

// bar shows progress: on a terminal as one line that fills, and elsewhere as a step's plain lines.
type bar struct {
	step        *progress.Step
	terminal    io.Writer
	title       string
	done, total int64
}

func startBar(out io.Writer, title string, total int64) *bar {
	if f, ok := out.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		return &bar{terminal: out, title: diag.Printable(title), total: total}
	}
	return &bar{step: progress.New(out).Start(title, total)}
}

func (b *bar) add(n int64) {
	if b.terminal == nil {
		b.step.Add(n)
		return
	}
	b.done += n
	fmt.Fprintf(b.terminal, "\r[%-*s] %3d%% %s", barWidth, strings.Repeat("#", int(b.done*barWidth/b.total)), b.done*100/b.total, b.title)
}

func (b *bar) end() {
	if b.terminal == nil {
		b.step.End()
		return
	}
	fmt.Fprintln(b.terminal)
}
