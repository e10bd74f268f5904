//go:build linux

// Package node is what the kiln-node command does on a machine that has booted a kiln image.
package node

import (
	"context"
	"fmt"
	"io"

	"kiln/internal/cli"
	"kiln/k3s"
	"kiln/overlay/node/daemon"
	"kiln/overlay/node/host"
)

// Serve sets up the host from its config, runs k3s, and follows the config until ctx ends.
func Serve(ctx context.Context) error { return daemon.Serve(ctx) }

// StopPods ends all containers and releases their mounts, once k3s has stopped.
func StopPods() error { return host.StopPods() }

// Status prints the state of the node.
func Status(ctx context.Context, w io.Writer, asJSON bool) error {
	r, err := daemon.Status(ctx)
	if err != nil {
		return err
	}
	if asJSON {
		return cli.PrintJSON(w, r)
	}
	_, err = fmt.Fprint(w, r)
	return err
}

// ApplyOptions say what may be applied that otherwise is not.
type ApplyOptions = daemon.ApplyOptions

// Apply applies the config now, also one that was rolled back. It prints k3s's state to w and the
// config's faults to faults.
func Apply(ctx context.Context, w, faults io.Writer, options ApplyOptions) error {
	r, err := daemon.Apply(ctx, options)
	if err != nil {
		return err
	}
	fmt.Fprint(faults, r.Diagnostics)
	fmt.Fprintln(w, "k3s is", r.K3s.Summary())
	if r.Diagnostics.Err() != nil {
		return cli.ErrReported
	}
	return nil
}

// Explain prints where each k3s setting comes from: in the config as it is written or, if running is
// set, in the one that k3s runs on. If the two differ, it says so to notes.
func Explain(w, notes io.Writer, running bool, options k3s.ExplainOptions) error {
	inForce, notRunning := daemon.Config(true)
	config, err := daemon.Config(false)
	// If the two mean the same, the config as it is written has the files and lines of today.
	earlier := notRunning == nil && (err != nil || len(k3s.Changed(inForce, config)) > 0)
	switch {
	case running && (earlier || notRunning != nil):
		config, err = inForce, notRunning
	case earlier && err == nil:
		fmt.Fprintln(notes, "warning: k3s runs on an earlier config; see kiln-node status, and kiln-node explain --running")
	}
	if err != nil {
		return err
	}
	return config.Explain(w, options)
}
