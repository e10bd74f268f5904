//go:build linux

package service

import (
	"cmp"
	"context"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"kiln/k3s/logs"
	"kiln/overlay/node/supervisor"
)

// LastError implements supervisor.Service.
func (k *K3s) LastError(ctx context.Context, setup *supervisor.Setup) string {
	if log := readLog(k.pods.failing); log != "" {
		pod := filepath.Base(filepath.Dir(k.pods.failing))
		return "its pod " + pod + " keeps ending: " +
			cmp.Or(logs.LastError(log, setup.Config, NodeName(setup)), "see "+k.pods.failing)
	}
	// The usage text that follows a bad flag runs to hundreds of lines.
	return logs.LastError(k.readJournal(ctx, 1000), setup.Config, NodeName(setup))
}

// JoinError implements supervisor.Service.
func (k *K3s) JoinError(ctx context.Context, setup *supervisor.Setup) string {
	// k3s repeats its complaint every few seconds, for as long as that holds.
	return logs.JoinError(k.readJournal(ctx, 10), setup.Config, NodeName(setup))
}

func (k *K3s) readJournal(ctx context.Context, lines int) string {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	args := []string{"--boot", "--unit", k.unit(), "--lines=" + strconv.Itoa(lines), "--output=cat"}
	journal, _ := exec.CommandContext(ctx, "journalctl", args...).Output() // with no log, the cause is not known
	return string(journal)
}
