//go:build linux

package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"

	"github.com/dustin/go-humanize"

	"kiln/internal/diag"
	"kiln/internal/fleet"
	"kiln/internal/update"
	"kiln/overlay/node/daemon"
	"kiln/overlay/node/service"
	"kiln/overlay/node/upgrade"
)

// UpgradeOptions say what to upgrade to.
type UpgradeOptions struct {
	// Source is a name in a registry, or a file.
	Source     string
	AllowOlder bool
	// Unsigned takes a file whatever its signature.
	Unsigned bool
	NoReboot bool
	// Request is the ID of the rollout's request that this upgrade answers.
	Request string
}

// Upgrade writes an update to the idle slot, and reboots to try it.
func Upgrade(ctx context.Context, w io.Writer, o UpgradeOptions) error {
	debug.SetMemoryLimit(64 << 20)
	m, err := claimMachine()
	if err != nil {
		return err
	}
	defer m.Close()
	switch err = m.upgrade(ctx, w, o); {
	case errors.Is(err, upgrade.ErrRunning):
		fmt.Fprintln(w, "The node already runs", m.Image)
		return m.answer(o, fleet.Outcome{Image: m.Image.String(), Result: fleet.Good})
	case err != nil && ctx.Err() == nil:
		return errors.Join(err, m.answer(o, fleet.Outcome{Image: o.Source, Result: fleet.Failed, Reason: err.Error()}))
	case err != nil:
		return err
	}
	return reboot(ctx, w, o.NoReboot)
}

func (m *machine) answer(o UpgradeOptions, outcome fleet.Outcome) error {
	if outcome.Request = o.Request; o.Request == "" {
		return nil
	}
	return m.Answer(outcome)
}

func (m *machine) upgrade(ctx context.Context, w io.Writer, o UpgradeOptions) error {
	u, release, err := m.find(ctx, o)
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", o.Source, err)
	}
	defer release()
	if m.setup != nil {
		m.API = service.APIVersion(ctx, m.setup)
	}
	options := upgrade.Options{AllowOlder: o.AllowOlder, Unsigned: o.Unsigned, Requested: o.Request != ""}
	if err := m.Check(u, options); err != nil {
		return err
	}
	m.Show = func(phase string) { fmt.Fprintln(w, diag.Printable(phase)) }
	if err := m.Stage(ctx, u, options); err != nil {
		return err
	}
	fmt.Fprintf(w, "Fetched %d bytes of %d (%s, %.2f%%)\n", u.Moved, u.Pack.Size, humanize.IBytes(uint64(u.Moved)), 100*float64(u.Moved)/float64(u.Pack.Size))
	if m.Show = nil; !o.NoReboot {
		m.SetPhase(fleet.Rebooting)
	}
	return m.arm(ctx, w, u.Summary, u.BootFiles, o.Request)
}

// find opens an update. A rollout can name no file.
func (m *machine) find(ctx context.Context, o UpgradeOptions) (u *update.Update, release func(), err error) {
	info, err := os.Stat(o.Source)
	isFile := err == nil && !info.IsDir() || strings.HasSuffix(o.Source, update.Extension) || strings.IndexAny(o.Source, "./") == 0
	if !isFile || o.Request != "" {
		if o.Unsigned {
			return nil, nil, errors.New("there is no such file, and --unsigned is for files alone")
		}
		u, err = m.network().Find(ctx, o.Source, m.Image.Board)
		return u, func() {}, err
	}
	archive, err := update.OpenArchive(o.Source)
	if err != nil {
		return nil, nil, err
	}
	release = func() { _ = archive.Close() } // only read from
	catalog, err := update.Open(ctx, archive)
	if err == nil {
		u, err = catalog.Get(ctx, m.Image.Board)
	}
	if err != nil {
		release()
	}
	return u, release, err
}

func (m *machine) arm(ctx context.Context, w io.Writer, image update.Summary, files []update.BootFile, request string) error {
	c := m.conditions(ctx)
	c.Request = request
	if update.MinorStep(m.Image.K3s, image.K3s) != 0 && m.Server && c.DatastoreDir == "" {
		fmt.Fprintln(w, "warning: Kubernetes changes its minor version, and kiln cannot snapshot a datastore that is not on this node")
	}
	if err := m.Arm(image, files, c); err != nil {
		return err
	}
	fmt.Fprintf(w, "The next boot tries %s. If it fails, the node comes back to %s.\n", diag.Printable(image.String()), m.Image)
	if c.Before < upgrade.Healthy {
		fmt.Fprintln(w, "The node is not healthy now. An image that does no better stays on trial, and a further reboot ends that.")
	}
	return nil
}

// Rollback goes back to the image that ran before this one.
func Rollback(ctx context.Context, w io.Writer, noReboot bool) error {
	m, err := claimMachine()
	if err != nil {
		return err
	}
	defer m.Close()
	record, err := m.Record()
	if err != nil {
		return err
	}
	if m.IsOnTrial(record) {
		if noReboot {
			return errors.New("the running image is on trial, and ending that takes a reboot; leave out --no-reboot")
		}
		if err := m.GiveUp("it was rolled back by hand during its trial"); err != nil {
			return err
		}
		fmt.Fprintln(w, "Going back to", record.Trial.From)
		return reboot(ctx, w, false)
	}
	previous, err := m.Previous(ctx)
	if err != nil {
		return err
	}
	if err := m.arm(ctx, w, previous, nil, ""); err != nil {
		return err
	}
	return reboot(ctx, w, noReboot)
}

func reboot(ctx context.Context, w io.Writer, later bool) error {
	if later {
		return nil
	}
	fmt.Fprintln(w, "Rebooting")
	return daemon.Reboot(context.WithoutCancel(ctx))
}
