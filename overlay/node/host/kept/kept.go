//go:build linux

// Package kept is the record of what once-only commands have changed under /etc, which each boot makes anew.
package kept

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/overlay/config/plan"
	"kiln/overlay/node/host/accounts"
)

// Record is what is put under /etc before systemd starts.
type Record struct {
	// Changes holds what once-only commands did to each path, oldest first.
	Changes map[string][]Change `json:"changes"`
	// Users and Files are the config's, which a unit that a command has enabled may need from its start.
	Users []plan.User `json:"users"`
	Files []plan.File `json:"files"`
	// Boots counts the boots in a row that ended before the daemon had started.
	Boots int `json:"boots,omitempty"`
}

// Add notes a change, and joins it to the last if it carries on from that.
func (k *Record) Add(path string, c Change) {
	list := k.Changes[path]
	if last := len(list) - 1; last >= 0 && list[last].Over == c.Over && list[last].After.Equal(c.Before) {
		c.Before, list = list[last].Before, list[:last]
	}
	if !c.Before.Equal(c.After) {
		list = append(list, c)
	}
	k.Changes[path] = list
}

// Load reads the record of the machine below root.
func Load(root string) (*Record, error) {
	k := &Record{Changes: map[string][]Change{}}
	return k, store.Load(root+layout.KeptFile, k)
}

// Changes returns the changes by path, or none if the record cannot be read.
func Changes(root string) map[string][]Change {
	k, _ := Load(root) // Update reports the fault
	return k.Changes
}

// Update changes the record. A node with nothing to restore has none, and boots the sooner.
func Update(root string, update func(*Record)) error {
	k, err := Load(root)
	if err != nil {
		return err
	}
	update(k)
	maps.DeleteFunc(k.Changes, func(_ string, list []Change) bool { return len(list) == 0 })
	// The login user's id can change only while no process has it.
	if len(k.Changes) > 0 || (accounts.DB{Root: root}).LoginMoved() {
		return store.Save(root+layout.KeptFile, k)
	}
	return os.RemoveAll(root + layout.KeptFile)
}

// Item is a path that a once-only command has changed.
type Item struct {
	Path string `json:"path"`
	// Change is added, changed or removed.
	Change string `json:"change"`
}

// List returns the changes that the node makes again at each boot, by path.
func List(root string) ([]Item, error) {
	k, err := Load(root)
	all := []Item{}
	for _, path := range slices.Sorted(maps.Keys(k.Changes)) {
		switch list := k.Changes[path]; {
		case list[len(list)-1].After == nil:
			all = append(all, Item{path, "removed"})
		case list[0].Before == nil:
			all = append(all, Item{path, "added"})
		default:
			all = append(all, Item{path, "changed"})
		}
	}
	return all, err
}

// Forget stops keeping the changes at and below the paths. If one has none, it forgets nothing.
func Forget(root string, paths []string) error {
	var unknown error
	err := Update(root, func(k *Record) {
		names := slices.Collect(maps.Keys(k.Changes))
		for _, path := range paths {
			if !slices.ContainsFunc(names, func(name string) bool { return plan.Within(name, path) }) {
				unknown = fmt.Errorf("no change is kept at or below %s; kiln-node kept lists those that are", path)
				return
			}
		}
		maps.DeleteFunc(k.Changes, func(name string, _ []Change) bool { return plan.Within(name, paths...) })
	})
	return errors.Join(unknown, err)
}

// Edit returns what a command's changes make of the config's content for path, or nil if there are none.
func Edit(root, path string) func([]byte) []byte {
	changes := Changes(root)[path]
	i := slices.IndexFunc(changes, func(c Change) bool { return c.Over == OverFile && c.Before.IsFile() })
	if i < 0 {
		return nil
	}
	return func(content []byte) []byte {
		file := *changes[i].Before
		file.Content = content
		if edited, _ := RedoOnFile(path, changes, &file); edited != nil {
			return edited.Content
		}
		return nil
	}
}
