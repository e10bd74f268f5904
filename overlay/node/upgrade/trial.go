//go:build linux

package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"kiln/internal/fleet"
	"kiln/internal/layout"
	"kiln/internal/update"
	"kiln/overlay/boot/bootpart"
)

// Arm has the next boot try the image in the idle slot. Files are those that Stage has staged, if any.
func (n *Node) Arm(image update.Summary, files []update.BootFile, c Conditions) error {
	c.Deadline = cmp.Or(c.Deadline, defaultDeadline)
	err := n.change("record the trial", func(r *Record) {
		r.Trial = &Trial{Image: image, From: n.Image, Conditions: c, ArmedIn: n.BootID, BootFiles: files}
	})
	if err != nil {
		return err
	}
	return n.UseBoot(func(p bootpart.Partition) error {
		return p.Arm(layout.EntryName(image.RootHash), layout.Trial{Deadline: c.Deadline, Fallback: n.entry()})
	})
}

// Previous returns the image that a rollback would go to, once it has checked that slot.
func (n *Node) Previous(ctx context.Context) (update.Summary, error) {
	r, err := n.Record()
	if err != nil || r.Previous == nil {
		return update.Summary{}, cmp.Or(err, errors.New("the idle slot holds no earlier image that has worked; "+
			"install one with kiln-node upgrade --allow-older"))
	}
	if err := n.Admits(*r.Previous, true); err != nil {
		return *r.Previous, err
	}
	slot, err := os.Open(n.IdleSlot)
	if err != nil {
		return *r.Previous, err
	}
	defer slot.Close()
	if err := r.Previous.Root().Check(ctx, slot); err != nil {
		return *r.Previous, fmt.Errorf("%s in the idle slot is damaged (%w); "+
			"install it again with kiln-node upgrade --allow-older", r.Previous, err)
	}
	return *r.Previous, nil
}

// Settle brings the record in line with what has booted, and returns the trial if this boot is one.
func (n *Node) Settle() (*Trial, error) {
	r, err := n.Record()
	if err != nil || r.Trial == nil || r.Trial.ArmedIn == n.BootID {
		return nil, err
	}
	if !n.IsOnTrial(r) {
		return nil, n.fellBack(r.Trial)
	}
	var chosen string
	if err := n.UseBoot(func(p bootpart.Partition) (err error) { chosen, _, err = p.Default(); return err }); err != nil {
		return r.Trial, err
	}
	if chosen == n.entry() {
		return nil, n.Commit() // which a power cut has interrupted
	}
	return r.Trial, n.change("record the trial's start", func(r *Record) {
		t := r.Trial
		if t.Started {
			return
		}
		if t.DatastoreDir != "" && update.MinorStep(t.From.K3s, t.Image.K3s) != 0 {
			r.Datastore = &Datastore{Dir: t.DatastoreDir}
		}
		// Any k3s may bring an etcd that the last one cannot follow, and its version does not tell.
		t.Started, t.Rehearsal = true, t.OnlyServer && t.From.K3s != t.Image.K3s
		// The first release would put the snapshot back when the node falls back to it.
		t.OnlyServer = false
	})
}

func (n *Node) fellBack(t *Trial) error {
	reason := "it did not reach its init: the kernel panicked, it found no disk, or the firmware did not start it"
	err := n.UseBoot(func(p bootpart.Partition) error {
		switch note, initRan := p.ReadNote(); {
		case t.Fault != "":
			reason = t.Fault
		case t.Started:
			reason = "the machine was restarted, hung or lost power during the trial"
		case note != "":
			reason = "it could not boot: " + note
		case initRan:
			reason = "it hung or crashed before kiln-node started"
		}
		return p.Prune(n.entry())
	})
	if err != nil {
		return err
	}
	err = n.change("record the fallback", func(r *Record) {
		r.conclude(fleet.Outcome{Request: t.Request, Image: t.Image.String(), Result: fleet.FellBack, Reason: reason})
		r.Previous, r.Trial, r.Datastore = nil, nil, nil
	})
	return errors.Join(err, os.RemoveAll(n.stagingFile()))
}

// GiveUp records why the trial has failed. The next boot is the old image's.
func (n *Node) GiveUp(fault string) error {
	return n.change("record the trial's fault", func(r *Record) {
		if r.Trial != nil {
			r.Trial.Fault = fault
		}
	})
}

// Commit makes the running image, which is on trial, the default.
func (n *Node) Commit() error {
	r, err := n.Record()
	if err != nil {
		return err
	}
	if !n.IsOnTrial(r) || r.Trial.Fault != "" {
		return errors.New("the trial has been given up")
	}
	t := r.Trial
	outcome := fleet.Outcome{Request: t.Request, Image: t.Image.String(), Result: fleet.Good}
	err = n.UseBoot(func(p bootpart.Partition) error {
		if err := p.Commit(n.entry()); err != nil || len(t.BootFiles) == 0 {
			return err
		}
		replace := func(files []bootpart.File) error { return p.ReplaceShared(files, layout.EntryName(t.From.RootHash)) }
		// The old loader has just booted this image, so it can stay.
		if err := n.withStaged(t.BootFiles, replace); err != nil {
			outcome.Reason = "the old loader and firmware are kept: " + err.Error()
			log.Print(outcome.Reason)
		}
		return nil
	})
	if err != nil {
		return err
	}
	err = n.change("record the success", func(r *Record) {
		r.conclude(outcome)
		r.Previous, r.HeldFrom, r.Trial = &t.From, &t.From, nil
	})
	return errors.Join(err, os.RemoveAll(n.stagingFile()))
}
