//go:build linux

package upgrade

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"kiln/internal/store"
)

// phaseName is the file in RunDir in which a running upgrade gives its process ID and its phase.
const phaseName = "upgrade-phase"

// SetPhase says what this process is doing, until it ends.
func (n *Node) SetPhase(phase string) {
	if n.Show != nil {
		n.Show(phase)
	}
	// An upgrade that cannot be watched is still worth having.
	_ = store.Write(filepath.Join(n.RunDir, phaseName), fmt.Appendf(nil, "%d %s", os.Getpid(), phase), 0o644)
}

// Phase returns what a running upgrade is doing, or "". It needs no privilege.
func Phase(runDir string) string {
	text, _ := os.ReadFile(filepath.Join(runDir, phaseName)) // absent until an upgrade has run
	pid, phase, _ := strings.Cut(string(text), " ")
	if _, err := os.Stat("/proc/" + pid); err != nil {
		return ""
	}
	return phase
}
