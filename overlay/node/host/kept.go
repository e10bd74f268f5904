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
)

// kept is what Restore puts under /etc before systemd starts.
type kept struct {
	// Changes holds what once-only commands did to each path, oldest first.
	Changes map[string][]change `json:"changes"`
	// Users and Files are the config's, which a unit that a command has enabled may need from its start.
	Users []plan.User `json:"users"`
	Files []plan.File `json:"files"`
	// Boots counts the boots in a row that ended before the daemon had started.
	Boots int `json:"boots,omitempty"`
}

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

func (k *kept) add(path string, c change) {
	list := k.Changes[path]
	if last := len(list) - 1; last >= 0 && list[last].Over == c.Over && list[last].After.Equal(c.Before) {
		c.Before, list = list[last].Before, list[:last]
	}
	if !c.Before.Equal(c.After) {
		list = append(list, c)
	}
	k.Changes[path] = list
}

func (h *Host) loadKept() (*kept, error) {
	k := &kept{Changes: map[string][]change{}}
	return k, store.Load(h.path(layout.KeptFile), k)
}

func (h *Host) keptChanges() map[string][]change {
	k, _ := h.loadKept() // Apply reports the fault
	return k.Changes
}

// updateKept changes the record. A node with nothing to restore has none, and boots the sooner.
func (h *Host) updateKept(update func(*kept)) error {
	k, err := h.loadKept()
	if err != nil {
		return err
	}
	update(k)
	maps.DeleteFunc(k.Changes, func(_ string, list []change) bool { return len(list) == 0 })
	// The login user's id can change only while no process has it.
	if len(k.Changes) > 0 || h.loginMoved() {
		return store.Save(h.path(layout.KeptFile), k)
	}
	return os.RemoveAll(h.path(layout.KeptFile))
}

// followConfig brings the record in line with what was last applied.
func (h *Host) followConfig(k *kept) {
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
	k, err := h.loadKept()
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
	redo := func(over layer) {
		if err := h.redoAll(k, over, &r.Faults); err != nil {
			r.Faults.Errorf(diag.Pos{}, "cannot restore what a command changed: %v", err)
		}
	}
	// Apply tries again what fails for the config's users and files, and reports it.
	h.applyUsers(ctx, k.Users)
	redo(overImage)
	h.applyFiles(k.Files, nil, true)
	redo(overAppend)
	for path := range k.Changes {
		// systemd would refuse to boot for a required unit that the config or the image has dropped.
		if _, err := os.Stat(h.path(h.target(path))); filepath.Ext(filepath.Dir(path)) == ".requires" && err != nil {
			_ = os.Remove(h.path(path)) // it may be a change that removes the link
		}
	}
	r.Users = h.users
	return errors.Join(r.Faults.Err(), store.Save(h.path(restoredFile), r), h.updateKept(func(k *kept) {
		// A path that an upgrade has moved to the state now keeps itself.
		maps.DeleteFunc(k.Changes, func(path string, list []change) bool {
			return h.lasts(path) && !slices.ContainsFunc(list, func(c change) bool { return c.Over == overFile })
		})
	}))
}

// redoAll makes the changes of one layer. Where an upgrade has changed the same lines, the command wins,
// with a warning.
func (h *Host) redoAll(k *kept, over layer, warnings *diag.List) error {
	var faults []error
	var afterItsFiles []func()
	for _, path := range slices.Sorted(maps.Keys(k.Changes)) {
		if !slices.ContainsFunc(k.Changes[path], func(c change) bool { return c.Over == over }) ||
			over == overAppend && h.layerOf(path) == overFile {
			continue
		}
		now := h.look(path)
		wanted := now
		for _, c := range k.Changes[path] {
			if c.Over != over {
				continue
			}
			var fits bool
			if wanted, fits = c.redo(path, wanted); !fits && over == overImage && now.IsFile() && wanted.IsFile() {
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

// takeOver starts from what Restore did in this boot, if it ran.
func (h *Host) takeOver(ctx context.Context, users []plan.User) error {
	h.restored = &restored{}
	faults := []error{store.Load(h.path(restoredFile), h.restored)}
	ids, err := h.loadIDs(usersTable)
	for _, user := range h.restored.Users {
		if _, made := ids[user.Name]; made && findUser(users, user.Name) == nil && user.Name != layout.LoginUser {
			// The config dropped it while the node was off, and logins have not started yet.
			faults = append(faults, h.System.Run(ctx, "", "userdel", "--force", "--", user.Name))
		} else {
			// With the rest unknown, what the config says of the account wins over what a command did.
			h.users = append(h.users, plan.User{Name: user.Name, Groups: user.Groups})
		}
	}
	return errors.Join(append(faults, err, os.RemoveAll(h.path(restoredFile)))...)
}

// Kept is a path that a once-only command has changed.
type Kept struct {
	Path string `json:"path"`
	// Change is added, changed or removed.
	Change string `json:"change"`
}

// Kept lists the changes that the node makes again at each boot, by path.
func (h *Host) Kept() ([]Kept, error) {
	k, err := h.loadKept()
	all := []Kept{}
	for _, path := range slices.Sorted(maps.Keys(k.Changes)) {
		switch list := k.Changes[path]; {
		case list[len(list)-1].After == nil:
			all = append(all, Kept{path, "removed"})
		case list[0].Before == nil:
			all = append(all, Kept{path, "added"})
		default:
			all = append(all, Kept{path, "changed"})
		}
	}
	return all, err
}

// Forget stops keeping the changes at and below the paths. If one has none, it forgets nothing.
func (h *Host) Forget(paths []string) error {
	var unknown error
	err := h.updateKept(func(k *kept) {
		names := slices.Collect(maps.Keys(k.Changes))
		for _, path := range paths {
			if !slices.ContainsFunc(names, func(name string) bool { return within(name, path) }) {
				unknown = fmt.Errorf("no change is kept at or below %s; kiln-node kept lists those that are", path)
				return
			}
		}
		maps.DeleteFunc(k.Changes, func(name string, _ []change) bool { return withinAny(name, paths...) })
	})
	return errors.Join(unknown, err)
}

// Edit returns what a command's changes make of the config's content for path, or nil if there are none.
func (h *Host) Edit(path string) func([]byte) []byte {
	changes := h.keptChanges()[path]
	i := slices.IndexFunc(changes, func(c change) bool { return c.Over == overFile && c.Before.IsFile() })
	if i < 0 {
		return nil
	}
	return func(content []byte) []byte {
		file := *changes[i].Before
		file.Content = content
		if edited, _ := redoOnFile(path, changes, &file); edited != nil {
			return edited.Content
		}
		return nil
	}
}

// redoOnFile makes the changes to a file of the config's, but for those that the config has overtaken.
func redoOnFile(path string, changes []change, file *store.Entry) (_ *store.Entry, allFit bool) {
	allFit = true
	for _, c := range changes {
		if c.Over != overFile {
			continue
		}
		if edited, fits := c.redo(path, file); fits {
			file = edited
		} else {
			allFit = false
		}
	}
	return file, allFit
}
