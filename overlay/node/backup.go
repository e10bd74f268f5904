//go:build linux

package node

import (
	"context"
	"errors"
	"io"
	"os"

	"kiln/internal/progress"
	"kiln/overlay/node/backup"
)

// ErrOnTrial is why Backups refuses during an upgrade.
var ErrOnTrial = errors.New("the node's image is on trial; try again when kiln-node status shows the outcome")

// Backups returns what backs up and restores the node's cluster.
func (m Machine) Backups(ctx context.Context, results, log io.Writer) (*backup.Node, error) {
	_, image, err := m.booted()
	if err != nil {
		return nil, err
	}
	n := &backup.Node{
		Root: m.Root, Version: image.K3s.Version, Output: m.Output, Dial: m.Dial,
		Results: results, Progress: progress.New(log),
		Active: func(ctx context.Context) bool {
			unit, err := m.Unit(ctx)
			return err == nil && unit.Active
		},
	}
	// A trial may run on a scratch copy of the datastore, and ends if k3s stops for long.
	if r, err := m.Status(ctx); err == nil && r.Upgrade.Trial != nil {
		return nil, ErrOnTrial
	}
	setup, err := m.running()
	if err != nil {
		return nil, err
	} else if setup != nil {
		n.Config, n.Name = setup.Config, setup.NodeName
		return n, nil
	}
	// k3s has never been started, and may be waiting for a cluster that is gone.
	if n.Config, err = m.writtenConfig(); err != nil {
		return nil, err
	}
	hostname, err := os.Hostname()
	n.Name = n.Config.NodeName(hostname)
	return n, err
}
