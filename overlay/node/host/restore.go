//go:build linux

package host

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/overlay/config/plan"
	"kiln/overlay/node/host/kept"
)

// restored is what Restore leaves for the daemon.
type restored struct {
	Users  []plan.User `json:"users"`
	Faults diag.List   `json:"faults"`
}

const (
	restoredFile = layout.RunDir + "/restored.json"
	// maxBoots is how often what is kept may stop a boot, before one goes without it.
	maxBoots = 3
)

// followConfig brings the record in line with what was last applied.
func (h *Host) followConfig(k *kept.Record) {
	k.Users, k.Files, k.Boots = nil, nil, 0
	for _, user := range h.users {
		user.Password, user.Hashed, user.Sudo = "", false, nil
		k.Users = append(k.Users, user)
	}
	for _, file := range h.files {
		if h.inMemory(file.Path) {
			k.Files = append(k.Files, file)
		}
	}
}

// Restore puts what is kept under /etc. It runs before systemd, and before the config can be read, so
// it goes by the last one. Apply then treats what differs as an edit.
func (h *Host) Restore(ctx context.Context) error {
	k, err := kept.Load(h.Root)
	if err != nil {
		return err
	}
	var r restored
	if k.Boots++; k.Boots > maxBoots {
		r.Faults.Errorf(diag.Pos{}, "%d boots in a row did not reach kiln-node, so this one lacks what commands have "+
			"changed under /etc; find the cause with kiln-node kept, forget it and reboot", maxBoots)
		return errors.Join(r.Faults.Err(), store.Save(h.path(restoredFile), r))
	}
	_ = store.Save(h.path(layout.KeptFile), k) // a full state must not stop the rest
	redo := func(over kept.Layer) {
		if err := h.redoAll(k, over, &r.Faults); err != nil {
			r.Faults.Errorf(diag.Pos{}, "cannot restore what a command changed: %v", err)
		}
	}
	// Apply tries again what fails for the config's users and files, and reports it.
	h.users, _ = h.accounts().Apply(ctx, h.users, k.Users)
	redo(kept.OverImage)
	h.applyFiles(k.Files, nil, true)
	redo(kept.OverAppend)
	for path := range k.Changes {
		// systemd would refuse to boot for a required unit that the config or the image has dropped.
		if _, err := os.Stat(h.path(h.target(path))); filepath.Ext(filepath.Dir(path)) == ".requires" && err != nil {
			_ = os.Remove(h.path(path)) // it may be a change that removes the link
		}
	}
	r.Users = h.users
	return errors.Join(r.Faults.Err(), store.Save(h.path(restoredFile), r), kept.Update(h.Root, func(k *kept.Record) {
		// A path that an upgrade has moved to the state now keeps itself.
		maps.DeleteFunc(k.Changes, func(path string, list []kept.Change) bool {
			return h.lasts(path) && !slices.ContainsFunc(list, func(c kept.Change) bool { return c.Over == kept.OverFile })
		})
	}))
}

// redoAll makes the changes of one layer. Where an upgrade has changed the same lines, the command wins,
// with a warning.
func (h *Host) redoAll(k *kept.Record, over kept.Layer, warnings *diag.List) error {
	var faults []error
	var afterItsFiles []func()
	for _, path := range slices.Sorted(maps.Keys(k.Changes)) {
		if !slices.ContainsFunc(k.Changes[path], func(c kept.Change) bool { return c.Over == over }) ||
			over == kept.OverAppend && h.layerOf(path) == kept.OverFile {
			continue
		}
		now := h.look(path)
		wanted := now
		for _, c := range k.Changes[path] {
			if c.Over != over {
				continue
			}
			var fits bool
			if wanted, fits = c.Redo(path, wanted); !fits && over == kept.OverImage && now.IsFile() && wanted.IsFile() {
				warnings.Warnf(diag.Pos{File: path}, "is as a command left it, as this image has changed the same lines; "+
					"to take the image's file, run kiln-node kept forget with this path, and reboot")
			}
		}
		put := func() {
			// A removed folder stays if an upgrade has put new files in it.
			if err := wanted.Put(h.path(path)); err != nil && (wanted != nil || !errors.Is(err, syscall.ENOTEMPTY)) {
				faults = append(faults, fmt.Errorf("%s: %w", path, err))
			}
		}
		if now.IsDir() && !wanted.IsDir() {
			afterItsFiles = append(afterItsFiles, put)
		} else if !wanted.Equal(now) {
			put()
		}
	}
	for _, put := range slices.Backward(afterItsFiles) {
		put()
	}
	return errors.Join(faults...)
}

// resume starts from what Restore did in this boot, if it ran.
func (h *Host) resume(ctx context.Context, users []plan.User) (err error) {
	h.restored = &restored{}
	unread := store.Load(h.path(restoredFile), h.restored)
	h.users, err = h.accounts().Resume(ctx, h.restored.Users, users)
	return errors.Join(unread, err, os.RemoveAll(h.path(restoredFile)))
}
