//go:build e2e

package flags_test

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"kiln/e2e/k3stest"
	"kiln/k3s/flags"
)

// help asks the real k3s to parse flags and print its help, which starts nothing.
func help(t *testing.T, role string, args ...string) (string, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), k3stest.Binary(t), slices.Concat([]string{role}, args, []string{"--help"})...)
	cmd.Env = []string{"K3S_CONFIG_FILE=" + t.TempDir() + "/none.yaml"}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

var helpLine = regexp.MustCompile(`(?m)^ {3}--?([a-z0-9-]+)( value| FILE)?(?:, -(\w)(?: value| FILE)?)?( \[ -)?`)

// TestTableMatchesBinary holds the table against the binary's help and, for hidden flags, its parser.
// That the table lacks no hidden flag is TestTableMatchesK3sSource's part.
func TestTableMatchesBinary(t *testing.T) {
	good := map[flags.Type]string{
		flags.String: "x", flags.List: "x", flags.Bool: "true", flags.Int: "2", flags.Duration: "1s",
	}
	// A value of the next looser type must be refused.
	bad := map[flags.Type]string{flags.Bool: "2", flags.Int: "1s", flags.Duration: "2"}
	for _, role := range []string{"server", "agent"} {
		text, err := help(t, role)
		if err != nil {
			t.Fatalf("%v\n%s", err, text)
		}
		has := func(f flags.Flag) bool { return f.K3s && (role == "server" && f.Server || role == "agent" && f.Agent) }
		visible := map[string]bool{}
		for _, m := range helpLine.FindAllStringSubmatch(text, -1) {
			if m[1] == "help" {
				continue
			}
			f, _ := flags.Lookup(m[1])
			visible[m[1]] = true
			want := []any{true, m[2] == "", m[3], m[4] != ""}
			if diff := cmp.Diff(want, []any{has(f), f.Type == flags.Bool, f.Short, f.Type == flags.List}); diff != "" {
				t.Errorf("%s --%s: known, boolean, short name, list (-k3s +kiln):\n%s", role, m[1], diff)
			}
		}
		var all []string
		for _, f := range flags.All() {
			if !has(f) || f.SinceMinor > 0 && !visible[f.Name] {
				continue
			}
			all = append(all, "--"+f.Name+"="+good[f.Type])
			if value, typed := bad[f.Type]; typed && (!visible[f.Name] || f.Type != flags.Bool) {
				if out, err := help(t, role, "--"+f.Name+"="+value); err == nil || !strings.Contains(out, "invalid") {
					t.Errorf("%s --%s takes %s, which a %s flag would not", role, f.Name, value, f.Type)
				}
			}
		}
		if out, err := help(t, role, all...); err != nil {
			t.Errorf("%s refuses the table's flags: %.300s", role, out)
		}
		if _, err := help(t, role, "--no-deploy=traefik"); err == nil {
			t.Errorf("%s takes a retired flag, so the probe proves nothing", role)
		}
		t.Logf("%s: %d flags, %d of them hidden", role, len(all), len(all)-len(visible))
	}
}
