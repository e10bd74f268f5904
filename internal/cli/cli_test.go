package cli

import (
	"errors"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestExitStatus(t *testing.T) {
	for _, c := range []struct {
		args   string
		result error
		status int
		says   string
	}{
		{"do", nil, 0, ""},
		{"do", errors.Join(errors.New("one"), errors.New("two\x1b[2J")), 1, "tool: one\ntool: two\\x1b[2J\n"},
		{"do", ErrReported, 1, ""},
		{"do", Usagef("no"), 2, "tool: no\nRun 'tool do --help' for usage.\n"},
		{"do --what", nil, 2, "tool: unknown flag: --what\nRun 'tool do --help' for usage.\n"},
		{"do more", nil, 2, "tool: unknown command \"more\" for \"tool do\"\nRun 'tool do --help' for usage.\n"},
	} {
		var stderr strings.Builder
		root := &cobra.Command{Use: "tool"}
		root.AddCommand(&cobra.Command{Use: "do", Args: cobra.NoArgs, RunE: func(*cobra.Command, []string) error {
			return c.result
		}})
		root.SetArgs(strings.Fields(c.args))
		root.SetErr(&stderr)
		if status := Run(t.Context(), root); status != c.status || stderr.String() != c.says {
			t.Errorf("%s: got %d and %q, want %d and %q", c.args, status, &stderr, c.status, c.says)
		}
	}
}
