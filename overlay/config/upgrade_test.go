package config

import (
	"strings"
	"testing"
	"time"

	"kiln/overlay/config/plan"
)

func TestUpgradeDeadline(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"15m": 15 * time.Minute, "1H 30M": 90 * time.Minute, "": 0, "600": -1, "5s": -1, "25h": -1,
	} {
		p := Translate([]plan.Source{{Name: "config.yaml", Data: []byte("upgrade:\n  deadline: " + text + "\n")}}, nil)
		refused := strings.Contains(p.Diagnostics.String(), "config.yaml:2")
		if p.UpgradeDeadline != max(want, 0) || refused != (want < 0) {
			t.Errorf("%q gives %s and %q", text, p.UpgradeDeadline, p.Diagnostics)
		}
	}
}
