// Package hosttest stands in for a machine, so that tests set up a folder and never the real host.
package hosttest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// System records what a host would do.
type System struct {
	Root string
	// Ran holds the commands, each followed by " < " and its input if it had any.
	Ran    []string
	Name   string
	Mounts map[string]bool

	t *testing.T
}

// New returns a machine with an empty root and the login user, who has the ids of the test's own user.
func New(t *testing.T) *System {
	s := &System{Root: t.TempDir(), Mounts: map[string]bool{}, t: t}
	s.Reboot()
	return s
}

// Run records a command.
func (s *System) Run(_ context.Context, input string, argv ...string) error {
	s.Ran = append(s.Ran, strings.TrimSuffix(strings.Join(argv, " ")+" < "+strings.TrimSpace(input), " < "))
	return nil
}

// Hostname returns Name.
func (s *System) Hostname() (string, error) { return s.Name, nil }

// SetHostname sets Name.
func (s *System) SetHostname(name string) error { s.Name = name; return nil }

// Mounted looks a path up in Mounts.
func (s *System) Mounted(path string) bool { return s.Mounts[path] }

// Write writes a file below the root.
func (s *System) Write(path, text string) {
	s.t.Helper()
	if err := os.MkdirAll(filepath.Dir(s.Root+path), 0o755); err != nil {
		s.t.Fatal(err)
	}
	if err := os.WriteFile(s.Root+path, []byte(text), 0o644); err != nil {
		s.t.Fatal(err)
	}
}

// Absent is what Read returns for a file that is not there.
const Absent = "(absent)"

// Read reads a file below the root.
func (s *System) Read(path string) string {
	text, err := os.ReadFile(s.Root + path)
	if err != nil {
		return Absent
	}
	return string(text)
}

// Expect fails the test unless a file has exactly this text.
func (s *System) Expect(path, want string) {
	s.t.Helper()
	if got := s.Read(path); got != want {
		s.t.Errorf("%s holds %q, want %q", path, got, want)
	}
}

// Reboot drops what a node keeps in memory: /run, and /etc but for /etc/rancher.
func (s *System) Reboot() {
	s.t.Helper()
	paths, _ := filepath.Glob(s.Root + "/etc/*") // the pattern is valid
	for _, path := range append(paths, s.Root+"/run") {
		if filepath.Base(path) == "rancher" {
			continue
		}
		if err := os.RemoveAll(path); err != nil {
			s.t.Fatal(err)
		}
	}
	s.Ran, s.Name = nil, ""
	s.Write("/etc/passwd", fmt.Sprintf("rancher:x:%d:%d::/home/rancher:/bin/bash\n", os.Getuid(), os.Getgid()))
	s.Write("/etc/group", fmt.Sprintf("rancher:x:%d:\nsudo:x:27:rancher\n", os.Getgid()))
}
