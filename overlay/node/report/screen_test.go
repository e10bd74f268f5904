package report

import (
	"encoding/json"
	"flag"
	"fmt"
	"html"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"kiln/internal/diag"
	"kiln/internal/fleet"
	"kiln/overlay/node/addons/status"
	"kiln/overlay/node/supervisor"
)

var (
	update  = flag.Bool("update", false, "write the manual's picture of the console")
	colours = regexp.MustCompile(`\x1b\[[0-9;]+m`)
)

// example is one of three servers, of which another is down.
func example() Report {
	r := Report{
		Hostname: "s1", Addresses: []string{"192.168.1.11"},
		VIP:   &VIP{Address: "192.168.1.10", Holder: "s1", Held: true},
		Image: Image{Name: "home", Version: "1.4.0", Slot: "b"},
		K3s:   K3s{Version: "v1.35.1+k3s1", Role: "server", State: supervisor.StateRunning},
		Health: &Health{
			Checked: time.Date(2026, 12, 1, 9, 30, 0, 0, time.UTC), Ready: true, Load: 0.42, Processors: 4,
			Memory: Usage{Used: 1500 << 20, Size: 7800 << 20}, Disk: Usage{Used: 13 << 30, Size: 112 << 30},
			Etcd: &Etcd{Quorum: true, Members: []Member{{Name: "s1", Up: true}, {Name: "s2", Up: true}, {Name: "s3"}}},
		},
	}
	for _, name := range []string{"coredns", "local-storage", "whoami"} {
		r.Addons = append(r.Addons, status.Addon{Name: name, State: status.Applied})
	}
	r.Health.Faults.Warnf(diag.Pos{}, "etcd cannot reach s3; start each, or take it out with kiln remove")
	return r
}

// TestPicture keeps the manual's picture the same as the screen.
func TestPicture(t *testing.T) {
	const file = "../../../docs/console.svg"
	lines := strings.Split(html.EscapeString(example().Screen())+"s1 login: _", "\n")
	spans := strings.NewReplacer(plain, "</tspan>", green, `<tspan fill="#5fd75f" font-weight="bold">`,
		yellow, `<tspan fill="#ffd75f" font-weight="bold">`, red, `<tspan fill="#ff5f5f" font-weight="bold">`)
	svg := fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="720" height="%d" role="img">
<title>The console of a kiln node</title>
<rect width="100%%" height="100%%" rx="8" fill="#14171c"/>
<g font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="14" fill="#d5d9e0">
`, 20*len(lines)+32)
	for i, line := range lines {
		svg += fmt.Sprintf(`<text x="22" y="%d" xml:space="preserve">%s</text>`+"\n", 20*i+30, spans.Replace(line))
	}
	svg += "</g>\n</svg>\n"
	if *update {
		if err := os.WriteFile(file, []byte(svg), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if old, err := os.ReadFile(file); string(old) != svg {
		t.Errorf("%s is out of date (%v); run this test with -update", file, err)
	}
}

func TestScreenFitsWhateverItShows(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	words := []string{"a", " ", "word ", strings.Repeat("x", 90), "\n", "\x1b[2J", "\t", "日本", "…", "\xff", ":"}
	text := func() (s string) {
		for range random.IntN(1 << random.IntN(7)) {
			s += words[random.IntN(len(words))]
		}
		return s
	}
	fits := regexp.MustCompile(fmt.Sprintf(`^(?:[ -~]{0,%d}\n)+$`, screenWidth))
	for range 200 {
		r := example()
		r.Hostname, r.Addresses, r.K3s.Detail, r.VIP.Address = text(), []string{text()}, text(), text()
		r.Health.Ready, r.Health.Reason, r.Upgrade.Phase = random.IntN(2) == 0, text(), text()
		if random.IntN(2) == 0 {
			r.Upgrade.Trial = &Trial{Detail: text(), Fallback: text()}
		}
		for range random.IntN(12) {
			r.Diagnostics.Errorf(diag.Pos{File: text()}, "%s", text())
		}
		screen := colours.ReplaceAllString(r.Screen(), "")
		if !fits.MatchString(screen) || strings.Count(screen, "\n") > screenHeight {
			t.Fatalf("this does not fit:\n%s", screen)
		}
		if len(r.Diagnostics) > 0 && !strings.Contains(screen, "\nerror: ") {
			t.Fatalf("no error is shown:\n%s", screen)
		}
	}
}

func TestScreenKeepsRemediesAndCountsTheRest(t *testing.T) {
	r := example()
	r.Upgrade.Last = &fleet.Outcome{Result: "rolled back", Reason: "its root is damaged"}
	for range 5 {
		r.Diagnostics.Errorf(diag.Pos{File: "a.yaml", Line: 3}, "%s; do this", strings.Repeat("long ", 200))
	}
	screen := colours.ReplaceAllString(r.Screen(), "")
	for _, want := range []string{"error: a.yaml:3: long", "; do this\n", "and 5 more;", "its root is damaged"} {
		if !strings.Contains(screen, want) {
			t.Errorf("no %q in:\n%s", want, screen)
		}
	}
}

func TestUncountedPodsAreNotHealthy(t *testing.T) {
	r := Report{Addons: []status.Addon{{Name: "web", State: status.Applied}}, Health: &Health{}}
	before, _ := r.HealthyAddons()
	r.Health.PodsUnknown = true
	if healthy, all := r.HealthyAddons(); before != 1 || healthy != 0 || all != 1 {
		t.Errorf("%d of %d addons are healthy, and %d were before", healthy, all, before)
	}
}

func TestVerdictAndRedraw(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*Report)
		verdict string
		redraw  bool
	}{
		"time":       {func(r *Report) { r.Health.Checked = time.Now() }, "Ready", false},
		"small move": {func(r *Report) { r.Health.Load, r.Health.Memory.Used = 0.9, 1600<<20 }, "Ready", false},
		"load":       {func(r *Report) { r.Health.Load = 3 }, "Ready", true},
		"disk":       {func(r *Report) { r.Health.Disk.Used *= 2 }, "Ready", true},
		"pods":       {func(r *Report) { r.Health.Pods = []Pods{{"whoami", 1, 2}} }, "Ready", true},
		"stopped":    {func(r *Report) { r.K3s.State = supervisor.StateStopped }, "not Ready: k3s is stopped", true},
		"quorum": {func(r *Report) { r.K3s.State, r.Health.Etcd.Quorum = supervisor.StateFailing, false },
			"not Ready: etcd has no quorum", true},
	} {
		r := example()
		c.change(&r)
		if redraw := !r.LooksLike(example()); r.Verdict() != c.verdict || redraw != c.redraw {
			t.Errorf("%s: got %q and redraw %v", name, r.Verdict(), redraw)
		}
	}
}

func TestReportOfTheFirstRelease(t *testing.T) {
	var r Report
	if err := json.Unmarshal([]byte(`{"hostname":"n1","k3s":{"state":"running"},"addons":[]}`), &r); err != nil {
		t.Fatal(err)
	}
	if ready, why := r.Ready(); ready || why != NotChecked || strings.Contains(r.String()+r.Screen(), "Ready") {
		t.Errorf("got %v, %q and:\n%s", ready, why, r)
	}
}
