//go:build linux

package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"

	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/k3s"
	"kiln/overlay/node/publish"
	"kiln/overlay/node/report"
	"kiln/overlay/node/supervisor"
	"kiln/overlay/node/upgrade"
)

// Status returns the daemon's last report.
func (m Machine) Status(ctx context.Context) (r report.Report, err error) {
	text, err := os.ReadFile(m.Root + publish.StatusFile)
	if errors.Is(err, fs.ErrNotExist) {
		return r, errNoDaemon
	} else if err != nil {
		return r, err
	}
	if err := json.Unmarshal(text, &r); err != nil {
		return r, err
	}
	r.Upgrade.Phase = cmp.Or(upgrade.Phase(m.Root+layout.RunDir), r.Upgrade.Phase)
	// The daemon may be busy, or stopped.
	if r.K3s.State == supervisor.StateRunning {
		if unit, err := m.Unit(ctx); err == nil && !unit.Active {
			r.K3s.State, r.K3s.Proven = supervisor.StateStarting, false
			if unit.Stopped {
				r.K3s.State = supervisor.StateStopped
			}
		}
	}
	return r, nil
}

// Config returns the k3s config as it is written or, if running is set, the one that k3s runs on.
// notInForce says that the result is the written one, and that k3s runs on an earlier.
func (m Machine) Config(running bool) (_ *k3s.Config, notInForce bool, _ error) {
	inForce, notRunning := m.runningConfig()
	written, err := m.writtenConfig()
	// If the two mean the same, the config as it is written has the files and lines of today.
	earlier := notRunning == nil && (err != nil || len(k3s.Changed(inForce, written)) > 0)
	if running && (earlier || notRunning != nil) {
		written, earlier, err = inForce, false, notRunning
	}
	if errors.Is(err, fs.ErrPermission) {
		err = errNeedsRoot
	}
	return written, earlier, err
}

// running returns what k3s was last started on, or nil.
func (m Machine) running() (*supervisor.Setup, error) {
	return supervisor.Running(m.Root + supervisorFile)
}

func (m Machine) runningConfig() (*k3s.Config, error) {
	setup, err := m.running()
	if setup == nil {
		return nil, cmp.Or(err, errors.New("k3s has not been started yet"))
	}
	return setup.Config, err
}

func (m Machine) writtenConfig() (written *k3s.Config, err error) {
	if err = store.Load(m.Root+wantedFile, &written); err == nil && written == nil {
		err = errNoDaemon
	}
	return written, err
}
