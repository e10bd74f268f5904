package local

import (
	"slices"
	"strings"
	"testing"

	"kiln/internal/diag"
	"kiln/overlay/node/report"
)

func TestConsolePartsLinesFromScreens(t *testing.T) {
	r := report.Report{Hostname: "n1", Health: &report.Health{}}
	r.Diagnostics.Errorf(diag.Pos{File: "/var/lib/kiln"}, "registry login: refused")
	screen := r.Screen()
	drawn := "\n" + report.Clear + screen + "n1 login: "
	log := "\x1b[H\x1b[J[ 1.0] kiln: starting\n" + drawn + "kiln: at the prompt\n" +
		strings.Replace(drawn, "Image", "kiln: inside\n\x1b[6n\aImage", 1) +
		"\n" + report.Clear + "Name       cut short" + strings.Repeat("\nfirmware", 30) + "\n[ 1.0] kiln: again\n" + drawn

	var said, drew []string
	c := console{said: func(s string) { said = append(said, s) }, drew: func(s string) { drew = append(drew, s) }}
	for _, b := range strings.ReplaceAll(log, "\n", "\r\n") {
		c.take(string(b))
	}
	if want := []string{"starting", "at the prompt", "inside", "again"}; !slices.Equal(said, want) {
		t.Errorf("got the lines %q, want %q", said, want)
	}
	if !slices.Equal(drew, []string{screen, screen, screen}) {
		t.Errorf("got the screens %q, want three of %q", drew, screen)
	}
}
