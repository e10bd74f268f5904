//go:build linux

package upgrade

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"time"

	"github.com/dustin/go-humanize"

	"kiln/internal/diag"
	"kiln/internal/fleet"
	"kiln/internal/update"
	"kiln/k3s"
	"kiln/overlay/node/report"
	"kiln/overlay/node/supervisor"
	"kiln/overlay/node/upgrade/source"
)

// Command is an upgrade or a rollback, up to its reboot. It works without the daemon, which it may be
// there to mend.
type Command struct {
	*Node
	// Setup is what k3s was last started on, or nil.
	Setup *supervisor.Setup
	// Status returns the daemon's last report.
	Status func(context.Context) (report.Report, error)
	Out    io.Writer
}

// Request says what to upgrade to.
type Request struct {
	// Source is a name in a registry, or a file.
	Source     string
	AllowOlder bool
	// Unsigned takes a file whatever its signature.
	Unsigned bool
	NoReboot bool
	// ID is that of the rollout's request that this upgrade answers, or empty.
	ID string
}

// Upgrade writes an update to the idle slot, and reboots to try it.
func (c Command) Upgrade(ctx context.Context, r Request) error {
	debug.SetMemoryLimit(64 << 20)
	claim, err := c.Claim()
	if err != nil {
		return err
	}
	defer claim.Close()
	answer := func(outcome fleet.Outcome) error {
		if outcome.Request = r.ID; r.ID == "" {
			return nil
		}
		return c.change("record the answer", func(record *Record) { record.conclude(outcome) })
	}
	switch err = c.prepare(ctx, r); {
	case errors.Is(err, errRunning):
		fmt.Fprintln(c.Out, "The node already runs", c.Image)
		return answer(fleet.Outcome{Image: c.Image.String(), Result: fleet.Good})
	case err != nil && ctx.Err() == nil:
		return errors.Join(err, answer(fleet.Outcome{Image: r.Source, Result: fleet.Failed, Reason: err.Error()}))
	case err != nil || r.NoReboot:
		return err
	}
	return c.Reboot(ctx)
}

func (c Command) prepare(ctx context.Context, r Request) error {
	var u *update.Update
	var err error
	switch {
	// A rollout can name no file.
	case r.ID == "" && source.IsFile(r.Source):
		var file *update.Archive
		if file, err = update.OpenArchive(r.Source); err == nil {
			defer file.Close()
			u, err = source.First(ctx, c.Image.Board, file)
		}
	case r.Unsigned:
		err = errors.New("there is no such file, and --unsigned is for files alone")
	default:
		u, err = source.NewNetwork(c.Root, c.Distribution, c.Setup).Find(ctx, r.Source, c.Image.Board)
	}
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", r.Source, err)
	}
	if c.Setup != nil {
		c.API = c.apiVersion(ctx, c.Setup)
	}
	c.Show = func(phase string) { fmt.Fprintln(c.Out, diag.Printable(phase)) }
	if err := c.Stage(ctx, u, r); err != nil {
		return err
	}
	fmt.Fprintf(c.Out, "Fetched %d bytes of %d (%s, %.2f%%)\n",
		u.Moved, u.Pack.Size, humanize.IBytes(uint64(u.Moved)), 100*float64(u.Moved)/float64(u.Pack.Size))
	if c.Show = nil; !r.NoReboot {
		c.SetPhase(fleet.Rebooting)
	}
	return c.try(ctx, u.Summary, u.BootFiles, r.ID)
}

// try arms the trial of an image, and says what to expect.
func (c Command) try(ctx context.Context, image update.Summary, files []update.BootFile, request string) error {
	now := c.conditions(ctx)
	now.Request = request
	if update.MinorStep(c.Image.K3s, image.K3s) != 0 && c.Server && now.DatastoreDir == "" {
		fmt.Fprintln(c.Out, "warning: Kubernetes changes its minor version, "+
			"and kiln cannot snapshot a datastore that is not on this node")
	}
	if err := c.Arm(image, files, now); err != nil {
		return err
	}
	fmt.Fprintf(c.Out, "The next boot tries %s. If it fails, the node comes back to %s.\n",
		diag.Printable(image.String()), c.Image)
	if now.Before < Healthy {
		fmt.Fprintln(c.Out, "The node is not healthy now. "+
			"An image that does no better stays on trial, and a further reboot ends that.")
	}
	return nil
}

// conditions notes how the node is doing, which the trial is measured against.
func (c Command) conditions(ctx context.Context) (now Conditions) {
	r, _ := c.Status(ctx) // with no daemon, the API alone tells
	now.Deadline = time.Duration(r.Upgrade.DeadlineSeconds) * time.Second
	now.Before = c.standing(ctx, r, c.Setup).Level
	if c.Setup != nil {
		now.DatastoreDir, now.OnlyServer = c.datastore(ctx, c.Setup)
		now.Etcd, _ = c.etcdVersions(ctx)
		if c.Setup.Config.Datastore() == k3s.SQLite {
			// Such a server depends on nothing outside, so its API must come up.
			now.Before = max(now.Before, Reachable)
		}
	}
	return now
}

// Rollback goes back to the image that ran before this one.
func (c Command) Rollback(ctx context.Context, noReboot bool) error {
	claim, err := c.Claim()
	if err != nil {
		return err
	}
	defer claim.Close()
	record, err := c.Record()
	if err != nil {
		return err
	}
	if c.IsOnTrial(record) {
		if noReboot {
			return errors.New("the running image is on trial, and ending that takes a reboot; leave out --no-reboot")
		}
		if err := c.GiveUp("it was rolled back by hand during its trial"); err != nil {
			return err
		}
		fmt.Fprintln(c.Out, "Going back to", record.Trial.From)
		return c.Reboot(ctx)
	}
	previous, err := c.Previous(ctx)
	if err != nil {
		return err
	}
	if err := c.try(ctx, previous, nil, ""); err != nil || noReboot {
		return err
	}
	return c.Reboot(ctx)
}

// Reboot asks systemd to restart the machine.
func (c Command) Reboot(ctx context.Context) error {
	fmt.Fprintln(c.Out, "Rebooting")
	return c.reboot(context.WithoutCancel(ctx))
}
