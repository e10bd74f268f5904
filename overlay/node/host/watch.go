//go:build linux

package host

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"kiln/internal/store"
	"kiln/overlay/config/plan"
	"kiln/overlay/node/host/accounts"
	"kiln/overlay/node/host/kept"
	"kiln/overlay/node/host/sshkeys"
)

// maxKeptSize bounds a kept file, as the record holds it whole.
const maxKeptSize = 8 << 20

// neverKept are patterns for what kiln alone makes, and for the locks and backups of the account tools.
var neverKept = []string{
	"/etc/hostname", "/etc/issue", "/etc/machine-id", "/etc/sudoers.d/" + accounts.SudoersName,
	"/etc/*-", "/etc/*.lock", "/etc/.tmp-*",
}

// unkeepable stands for a socket, a file that is too large and the like.
var unkeepable = &store.Entry{Mode: fs.ModeIrregular}

// watch starts to note what a once-only command changes. The caller ends it with credit(true).
func (h *Host) watch() {
	h.lock.Lock()
	defer h.lock.Unlock()
	if h.watchers++; h.watchers == 1 {
		h.watched = map[string]*store.Entry{}
		for _, path := range h.watchedPaths() {
			h.watched[path] = h.look(path)
		}
	}
}

// credit keeps all that has changed so far, and may end a watch.
func (h *Host) credit(end bool) error {
	h.lock.Lock()
	defer h.lock.Unlock()
	err := h.keep(slices.AppendSeq(h.watchedPaths(), maps.Keys(h.watched)))
	if end {
		if h.watchers--; h.watchers == 0 {
			h.watched = nil
		}
	}
	return err
}

// own runs a write of kiln's own to the paths, so that no command is credited with it.
func (h *Host) own(write func() error, paths ...string) error {
	if h.watched == nil {
		return write()
	}
	err := errors.Join(h.keep(paths), write())
	for _, path := range paths {
		h.watched[path] = h.look(path)
	}
	return err
}

// watchedPaths are those at which the next boot would undo a change: in /etc, and the config's files.
func (h *Host) watchedPaths() (paths []string) {
	_ = filepath.WalkDir(h.path("/etc"), func(name string, entry fs.DirEntry, err error) error {
		path := strings.TrimPrefix(name, h.Root)
		switch {
		case err != nil || path == "/etc": // a running command may remove what was listed
		case !h.lasts(path) && !isNeverKept(path) && (!entry.IsDir() || !h.System.Mounted(path)):
			paths = append(paths, path)
		case entry.IsDir():
			return fs.SkipDir
		}
		return nil
	})
	for _, file := range h.files {
		if h.lasts(file.Path) && !file.Append {
			paths = append(paths, file.Path)
		}
	}
	return paths
}

func isNeverKept(path string) bool {
	return plan.Within(path, sshkeys.Dir) || slices.ContainsFunc(neverKept, func(pattern string) bool {
		matches, _ := filepath.Match(pattern, path) // the patterns are valid
		return matches
	})
}

// look returns what is at a path. In /etc nothing is behind a link to a folder, or a folder that has
// given way to one would still seem to hold its files.
func (h *Host) look(path string) *store.Entry {
	dir := filepath.Dir(h.path(path))
	if resolved, _ := filepath.EvalSymlinks(dir); resolved != dir && h.inMemory(path) {
		return nil
	}
	if info, err := os.Lstat(h.path(path)); err == nil &&
		(info.Size() > maxKeptSize || info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0) {
		return unkeepable
	}
	e, err := store.Read(h.path(path))
	if err != nil {
		return unkeepable
	}
	return e
}

// layerOf says what the config makes of a path.
func (h *Host) layerOf(path string) kept.Layer {
	switch i := slices.IndexFunc(h.files, func(f plan.File) bool { return f.Path == path }); {
	case i < 0:
		return kept.OverImage
	case h.files[i].Append:
		return kept.OverAppend
	}
	return kept.OverFile
}

// keep records how the paths differ from what was watched.
func (h *Host) keep(paths []string) error {
	var faults []error
	found := map[string]kept.Change{}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		before, seen := h.watched[path]
		over := h.layerOf(path)
		if isNeverKept(path) || !h.inMemory(path) && (!seen || over != kept.OverFile || !h.lasts(path)) {
			continue
		}
		switch now := h.look(path); {
		case now.Equal(before):
		case now == unkeepable:
			faults = append(faults, fmt.Errorf("%s is not kept for the next boot, as it is no file, folder or link of "+
				"at most %d MiB; make it under /var, and link to it", path, maxKeptSize>>20))
		default:
			found[path], h.watched[path] = kept.Change{Before: before, After: now, Over: over}, now
			if before.IsFile() && now.IsFile() {
				faults = append(faults, h.accounts().RecordNew(path, before.Content, now.Content))
			}
		}
	}
	if len(found) == 0 {
		return errors.Join(faults...)
	}
	return errors.Join(append(faults, kept.Update(h.Root, func(k *kept.Record) {
		for path, c := range found {
			k.Add(path, c)
		}
		h.followConfig(k)
	}))...)
}
