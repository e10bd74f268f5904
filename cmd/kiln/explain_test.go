package main

import (
	"os"
	"strings"
	"testing"

	"kiln/internal/cli"
)

// outputIn runs kiln in a new folder that holds files, and returns all that it prints.
func outputIn(t *testing.T, files map[string]string, args string) string {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var output strings.Builder
	root := newRootCommand()
	root.SetArgs(strings.Fields(args))
	root.SetOut(&output)
	root.SetErr(&output)
	if status := cli.Run(t.Context(), root); status != 0 {
		t.Errorf("%s: status %d\n%s", args, status, &output)
	}
	return output.String()
}

func TestExplainTakesASpec(t *testing.T) {
	files := map[string]string{
		"kiln.yaml": "name: t\ncomponents: [coredns]\nconfig: baked.yaml", "baked.yaml": "\nk3s: {config: {v: 1}}",
		"node.yaml": "k3s: {config: {v: 2}}",
	}
	for args, want := range map[string]string{
		"--key v":                       "baked.yaml:2",
		"--key v node.yaml":             "overrides 1 from ",
		"--key disable-helm-controller": "set by the image",
	} {
		if got := outputIn(t, files, "explain --spec kiln.yaml "+args); !strings.Contains(got, want) {
			t.Errorf("%s: no %q in:\n%s", args, want, got)
		}
	}
}

func TestSeedWarnsOfAHostnameWithNoEffect(t *testing.T) {
	for config, warns := range map[string]bool{
		"hostname: own": true, "fqdn: own.example": true, "preserve_hostname: true": true,
		"hostname: edge": false, "timezone: UTC": false,
	} {
		got := outputIn(t, map[string]string{"c.yaml": config}, "seed c.yaml --hostname edge")
		if strings.Contains(got, "--hostname edge has no effect") != warns {
			t.Errorf("%s gives:\n%s", config, got)
		}
	}
}
