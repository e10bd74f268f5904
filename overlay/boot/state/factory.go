//go:build linux

package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"kiln/internal/store"
)

// record holds what images have put under the persisted paths of /etc: a digest for each path.
// What it does not list is the user's.
type record map[string]string

// factoryFile is a file, folder or link that the image wants on state.
type factoryFile struct {
	// name is its path on a node, and source its path in the image.
	name, source string
	isDir        bool
}

// fillState copies the image's files to the state. Those below initial are copied where they are
// missing. Those below followed are also replaced when the image's copy changes, and removed when
// the image drops them.
func fillState(factory, state string, initial, followed []string) error {
	files, err := listFactory(factory, slices.Concat(initial, followed))
	if err != nil {
		return err
	}
	old, now := record{}, record{}
	if text, err := os.ReadFile(state + recordFile); err == nil && json.Unmarshal(text, &old) != nil {
		old = record{} // the image's files are then all written again
	}
	for _, f := range files {
		if isWithin(f.name, followed) {
			if now[f.name], err = f.digest(); err != nil {
				return err
			}
		}
	}
	// Entries outside today's persisted paths wait, untouched, for an image that persists them again.
	for name, digest := range old {
		if !isWithin(name, followed) {
			now[name] = digest
		}
	}
	changed := !maps.Equal(old, now)
	if changed {
		if err := between(old, now).write(state); err != nil {
			return err
		}
	}
	if err := errors.Join(dropFiles(state, old, now), copyFiles(state, files, old, now)); err != nil || !changed {
		return err
	}
	return now.write(state)
}

// between returns the record for the time between two others. It claims every path of both, so that
// after a power cut either image can tidy up.
func between(old, now record) record {
	both := record{}
	for _, r := range []record{old, now} {
		for name := range r {
			if both[name] = ""; old[name] == now[name] {
				both[name] = now[name]
			}
		}
	}
	return both
}

// write stores the record once all that it describes is on the disk.
func (r record) write(state string) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return store.Write(state+recordFile, text, 0o600)
}

// listFactory returns what the image has at and below the roots, with the folders above them, parents first.
func listFactory(factory string, roots []string) (files []factoryFile, err error) {
	err = filepath.WalkDir(factory, func(source string, e fs.DirEntry, err error) error {
		name := source[len(factory):]
		if name == "" && errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil || name == "" {
			return err
		}
		isAbove := slices.ContainsFunc(roots, func(root string) bool { return isWithin(root, []string{name}) })
		if isAbove || isWithin(name, roots) {
			files = append(files, factoryFile{name, source, e.IsDir()})
		}
		return nil
	})
	return files, err
}

func dropFiles(state string, old, now record) error {
	root, err := os.OpenRoot(state)
	if err != nil {
		return err
	}
	defer root.Close()
	var faults []error
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(old))) {
		if _, kept := now[name]; kept {
			continue
		}
		// A folder stays if the user has files in it.
		if _, err := root.Lstat("." + name); err == nil {
			if err := root.Remove("." + name); !errors.Is(err, unix.ENOTEMPTY) {
				faults = append(faults, err)
			}
		}
	}
	return errors.Join(faults...)
}

func copyFiles(state string, files []factoryFile, old, now record) error {
	var faults []error
	var replaced []string // folders in whose place the user has put something else
	for _, f := range files {
		if isWithin(f.name, replaced) {
			continue
		}
		existing, err := os.Lstat(state + f.name)
		_, ours := old[f.name]
		switch unchanged := old[f.name] == now[f.name]; {
		case err == nil && f.isDir && !existing.IsDir() && (!ours || unchanged):
			replaced = append(replaced, f.name)
		case err != nil || !unchanged:
			if err := store.Copy(f.source, state+f.name); err != nil {
				faults, replaced = append(faults, fmt.Errorf("%s: %w", f.name, err)), append(replaced, f.name)
			}
		}
	}
	return errors.Join(faults...)
}

func (f factoryFile) digest() (string, error) {
	e, err := store.Read(f.source)
	if err != nil {
		return "", err
	}
	return store.Checksum(fmt.Appendf(nil, "%d %d %d %q\n%s", uint32(e.Mode), e.UID, e.GID, e.Link, e.Content)), nil
}
