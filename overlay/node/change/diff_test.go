package change

import (
	"strings"
	"testing"

	"kiln/overlay/config"
	"kiln/overlay/config/plan"
)

func TestDiff(t *testing.T) {
	translate := func(text string) *plan.Plan {
		return config.Translate([]plan.Source{{Name: "config", Data: []byte(text)}}, nil)
	}
	for _, c := range [][3]string{
		{"runcmd: [a]\nk3s: {token: a}", "# moved\nk3s: {token: a}\nruncmd: [a]", ""},
		{"hostname: a", "hostname: b", "- hostname: a|+ hostname: b"},
		{"k3s: {config: {tls-san: [a]}}", "k3s: {config: {tls-san: [a, b]}}", "+ k3s tls-san: b"},
		{"k3s: {token: hunter1}", "k3s: {token: hunter2}", "~ k3s token: changed"},
		{"runcmd: [login hunter1]", "runcmd: [login hunter2]", "~ commands run text: changed"},
		{"password: hunter1", "password: hunter2", "~ users rancher password: changed"},
	} {
		if got := strings.Join(Diff(translate(c[0]), translate(c[1])), "|"); got != c[2] {
			t.Errorf("from %q to %q: got %q, want %q", c[0], c[1], got, c[2])
		}
	}
	// A variable may have the name of a key by which entries are told apart.
	got := strings.Join(Diff(translate(""), translate("k3os: {environment: {name: hunter2, path: hunter2}}")), "|")
	if strings.Contains(got, "hunter2") || !strings.Contains(got, "+ env path: ********") {
		t.Errorf("got %q", got)
	}
}
