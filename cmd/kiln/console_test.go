package main

import (
	"fmt"
	"strings"
	"testing"

	"kiln/overlay/node/report"
)

func TestDisplay(t *testing.T) {
	const first, second, access = "one\n", "\x1b[1;32mtwo\x1b[0m\n", "ssh node1\n"
	for terminal, want := range map[bool]string{
		true:  report.Clear + first + access + report.Clear + second + access,
		false: first + access + "two\n",
	} {
		var out strings.Builder
		d := &display{out: &out, terminal: terminal}
		d.draw(first)
		fmt.Fprint(d, access)
		if d.draw(second); out.String() != want {
			t.Errorf("got %q, want %q", &out, want)
		}
	}
}
