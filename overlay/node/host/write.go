//go:build linux

package host

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/overlay/config/plan"
	"kiln/overlay/node/host/kept"
)

const (
	// maxOriginal keeps the records small.
	maxOriginal = 1 << 20
	// maxLinks is the kernel's own limit for one path.
	maxLinks = 40
)

// aside returns where the copy of what the config has replaced at path lies.
func (h *Host) aside(path string) string {
	if h.lasts(path) {
		return h.path(layout.StateDir, "replaced", path)
	}
	return h.path(layout.RunDir, "replaced", path)
}

// target returns what path names once its links are followed. It stops at a link that a user has made
// to another's file, through which root must not write.
func (h *Host) target(path string) string {
	for range maxLinks {
		e, _ := store.Stat(h.path(path)) // what cannot be read is not followed
		dir, err := filepath.EvalSymlinks(h.path(filepath.Dir(path)))
		if !e.IsLink() || err != nil {
			break
		}
		next := filepath.Clean(e.Link)
		if !filepath.IsAbs(next) {
			next = filepath.Join("/", strings.TrimPrefix(dir, h.Root), next)
		}
		if to, _ := store.Stat(h.path(next)); e.UID != os.Geteuid() && (to == nil || to.UID != e.UID) {
			break
		}
		path = next
	}
	return path
}

// followLinks sends each append to the file that its path names. A link to what is read-only, or is
// a service's own as resolv.conf is, gives way to a copy instead, though not early in the boot.
func (h *Host) followLinks(files []plan.File, early bool) (followed []plan.File) {
	writable := append([]string{"/etc", "/usr/local", "/tmp"}, layout.StateDirs...)
	for _, file := range files {
		if file.Append {
			if target := h.target(file.Path); plan.Within(target, writable...) {
				file.Path = target
			} else if early {
				continue
			}
		}
		followed = append(followed, file)
	}
	return followed
}

// setAside copies what a file is about to replace, and returns the file's first entry in the record.
func (h *Host) setAside(file plan.File) (entry written, err error) {
	if entry.Appended = file.Content; !file.Append {
		entry = written{Sum: store.Checksum(file.Content)}
	}
	path, aside := h.path(file.Path), h.aside(file.Path)
	if _, _, err := h.accounts().Owner(file.Owner); err != nil {
		return entry, err
	}
	// A copy is left over where the config's file was edited by hand, and so stayed.
	if left, _ := store.Stat(aside); left != nil {
		if err := os.Rename(aside, fmt.Sprintf("%s.%s", aside, randomHex(4))); err != nil {
			return entry, err
		}
	}
	old, err := store.Stat(path)
	if err != nil || old == nil {
		return entry, err
	} else if !old.IsFile() && !old.IsLink() {
		return entry, errors.New("a folder or a device has that path")
	}
	if info, err := os.Lstat(path); err == nil && info.Size() <= maxOriginal {
		if old, err := store.Read(path); err == nil && old != nil {
			entry.Before = &original{Content: old.Content, Mode: old.Mode, Link: old.Link}
		}
	}
	if file.Append && old.IsFile() {
		return entry, nil
	}
	if err := os.MkdirAll(filepath.Dir(aside), 0o700); err != nil {
		return entry, err
	}
	if err := store.Copy(path, aside); err != nil {
		return entry, fmt.Errorf("cannot keep a copy of the file that is there: %w", err)
	}
	return entry, nil
}

// asked returns base with the owner that the config asks for, and makes the file's folders.
func (h *Host) asked(file plan.File, base store.Entry) (*store.Entry, error) {
	uid, gid, err := h.accounts().Owner(file.Owner)
	if err != nil {
		return nil, err
	}
	if uid >= 0 {
		base.UID = uid
	}
	if gid >= 0 {
		base.GID = gid
	}
	return &base, h.makeParents(file.Path, uid, gid)
}

func newFile(file plan.File) store.Entry {
	return store.Entry{Mode: file.Mode, UID: os.Geteuid(), GID: os.Getegid(), Content: file.Content}
}

// replace writes a file, with what once-only commands have done to it.
func (h *Host) replace(file plan.File, entry *written, changes []kept.Change) (allFit bool, err error) {
	wanted, err := h.asked(file, newFile(file))
	if err != nil {
		return false, err
	}
	if wanted, allFit = kept.RedoOnFile(file.Path, changes, wanted); wanted != nil {
		entry.Sum = store.Checksum(wanted.Content)
	}
	return allFit, wanted.Put(h.path(file.Path))
}

// appendTo adds a file's text in place of what the config added before.
func (h *Host) appendTo(file plan.File, entry *written) error {
	old, err := store.Read(h.path(h.target(file.Path)))
	if err != nil {
		return err
	}
	base := newFile(file)
	switch base.Content = nil; {
	case old.IsLink():
		return errors.New("it is a user's link to a file that is not theirs, or a loop; append to the file itself")
	case old != nil && !old.IsFile():
		return errors.New("a folder or a device has that path")
	case old != nil && entry.Had != nil:
		base = store.Entry{Mode: entry.Had.Mode, UID: entry.Had.UID, GID: entry.Had.GID, Content: old.Content}
	case old != nil:
		base = *old
	}
	wanted, err := h.asked(file, base)
	if err != nil {
		return err
	}
	if !file.DefaultMode {
		wanted.Mode = file.Mode
	}
	if entry.Had = nil; old != nil && !wanted.Equal(&base) {
		entry.Had = &store.Entry{Mode: base.Mode, UID: base.UID, GID: base.GID}
	}
	if !bytes.Equal(entry.Appended, file.Content) || !bytes.Contains(base.Content, file.Content) {
		wanted.Content = slices.Concat(cutLast(base.Content, entry.Appended), file.Content)
	}
	entry.Appended = file.Content
	return wanted.Put(h.path(file.Path))
}

// makeParents gives new folders in a home to the file's owner, who could not use ~/.kube otherwise.
func (h *Host) makeParents(path string, uid, gid int) error {
	dir := filepath.Dir(path)
	if _, err := os.Stat(h.path(dir)); err == nil || !plan.Within(dir, "/home") {
		return nil
	}
	if err := h.makeParents(dir, uid, gid); err != nil {
		return err
	}
	if err := os.MkdirAll(h.path(dir), 0o755); err != nil {
		return err
	}
	return os.Chown(h.path(dir), uid, gid)
}

func cutLast(content, part []byte) []byte {
	i := bytes.LastIndex(content, part)
	if i < 0 {
		return content
	}
	return slices.Concat(content[:i], content[i+len(part):])
}

// undoFile takes back what the config wrote. A file that somebody has edited since is theirs, and
// stays, as does the copy of what it replaced.
func (h *Host) undoFile(name string, entry written) error {
	path, aside := h.path(name), h.aside(name)
	now, err := store.Read(path)
	if err != nil {
		return err
	}
	copied, err := store.Stat(aside)
	if err != nil {
		return err
	}
	if entry.Sum != "" {
		if ours, err := h.release(name, entry, now); err != nil || !ours {
			return err
		}
	} else if !now.IsFile() {
		return nil
	} else if now.Content = cutLast(now.Content, entry.Appended); copied == nil {
		if len(now.Content) == 0 && entry.Before == nil {
			return os.Remove(path)
		}
		if entry.Had != nil {
			now.Mode, now.UID, now.GID = entry.Had.Mode, entry.Had.UID, entry.Had.GID
		}
		return now.Put(path)
	}
	var back *store.Entry
	switch before := entry.Before; {
	case copied != nil:
		if err := store.Copy(aside, path); err != nil {
			return err
		}
		return os.Remove(aside)
	case before != nil && before.Link != "":
		back = link(before.Link)
	case before != nil:
		back = &store.Entry{Mode: before.Mode, UID: os.Geteuid(), GID: os.Getegid(), Content: before.Content}
	}
	return back.Put(path)
}

// release forgets what commands did to a file of the config's. It reports whether that is all that was done to it.
func (h *Host) release(name string, entry written, now *store.Entry) (ours bool, err error) {
	ours = now == nil || now.IsFile() && (store.Checksum(now.Content) == entry.Sum ||
		name == hostsFile && store.Checksum(ownHostsLine.ReplaceAll(now.Content, nil)) == entry.Sum)
	if len(kept.Changes(h.Root)[name]) == 0 {
		return ours, nil
	}
	err = kept.Update(h.Root, func(k *kept.Record) {
		k.Changes[name] = slices.DeleteFunc(k.Changes[name], func(c kept.Change) bool {
			ours = ours || c.Over == kept.OverFile && now.Equal(c.After)
			return c.Over == kept.OverFile
		})
	})
	return ours, err
}
