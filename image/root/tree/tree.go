// Package tree holds a file system as a value in memory. Contents stay where they are until written.
package tree

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
)

// Entry is a file, folder or symbolic link.
type Entry struct {
	Path     string      // absolute, with slashes
	Mode     fs.FileMode // type, permissions, and the setuid, setgid and sticky bits
	UID, GID int
	Link     string  // a symbolic link's target
	Content  Content // a regular file's bytes
	Origin   string  // who supplied it, for messages: "package bash", "k3s"
}

// Own is the origin of what kiln itself supplies.
const Own = "kiln"

// OwnFile returns a file of kiln's that all may read.
func OwnFile(name, text string) Entry { return File(name, 0o644, Text(text), Own) }

// File returns a regular file that root owns.
func File(name string, perm fs.FileMode, content Content, origin string) Entry {
	return Entry{Path: name, Mode: perm, Content: content, Origin: origin}
}

// Dir returns a folder that root owns.
func Dir(name string, perm fs.FileMode, origin string) Entry {
	return Entry{Path: name, Mode: fs.ModeDir | perm, Origin: origin}
}

// Symlink returns a symbolic link.
func Symlink(name, target, origin string) Entry {
	return Entry{Path: name, Mode: fs.ModeSymlink | 0o777, Link: target, Origin: origin}
}

// IsLink reports whether e is a symbolic link.
func (e Entry) IsLink() bool { return e.Mode&fs.ModeSymlink != 0 }

// Tree is a set of entries in which every entry's parent is a folder. Links in the folder part of
// a path are followed, as the kernel would, so /bin/sh and /usr/bin/sh can be one entry.
type Tree struct {
	entries map[string]Entry
}

// New returns a tree with only its root.
func New() *Tree {
	return &Tree{entries: map[string]Entry{"/": Dir("/", 0o755, "")}}
}

// Add adds entries, and any missing parents. A path that is already claimed differently is an error.
func (t *Tree) Add(entries ...Entry) error {
	for _, e := range entries {
		if err := t.makeParents(&e); err != nil {
			return err
		}
		old, taken := t.entries[e.Path]
		if !taken || old.Origin == "" && old.Mode.IsDir() && e.Mode.IsDir() {
			t.entries[e.Path] = e
			continue
		}
		if same, err := t.agree(old, e); err != nil {
			return err
		} else if !same {
			return fmt.Errorf("%s and %s both supply %s, and differ", t.claimant(old), e.Origin, e.Path)
		}
	}
	return nil
}

// Put adds entries in place of whatever has their paths. A folder keeps its children.
func (t *Tree) Put(entries ...Entry) error {
	for _, e := range entries {
		if err := t.makeParents(&e); err != nil {
			return err
		}
		if !e.Mode.IsDir() {
			t.Remove(e.Path)
		}
		t.entries[e.Path] = e
	}
	return nil
}

// Remove drops a path and all below it.
func (t *Tree) Remove(name string) {
	e, ok := t.Lstat(name)
	if !ok {
		return
	}
	delete(t.entries, e.Path)
	if e.Mode.IsDir() {
		maps.DeleteFunc(t.entries, func(p string, _ Entry) bool { return strings.HasPrefix(p, e.Path+"/") })
	}
}

// Lstat returns the entry at a path, which may be a link.
func (t *Tree) Lstat(name string) (Entry, bool) {
	e, ok := t.entries[t.place(name)]
	return e, ok
}

// Stat returns the entry that a path leads to.
func (t *Tree) Stat(name string) (Entry, bool) {
	e, ok := t.entries[t.resolve(name)]
	return e, ok && !e.IsLink()
}

// ReadFile returns the bytes of the regular file that a path leads to.
func (t *Tree) ReadFile(name string) ([]byte, error) {
	e, ok := t.Stat(name)
	if !ok || !e.Mode.IsRegular() {
		return nil, &fs.PathError{Op: "read", Path: name, Err: fs.ErrNotExist}
	}
	return e.Content.ReadAll()
}

// Under returns all entries below a folder in order of path, so parents come before their children.
func (t *Tree) Under(dir string) []Entry {
	prefix := strings.TrimSuffix(t.resolve(dir), "/") + "/"
	var found []Entry
	for p, e := range t.entries {
		if strings.HasPrefix(p, prefix) && p != prefix {
			found = append(found, e)
		}
	}
	slices.SortFunc(found, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	return found
}

func (t *Tree) agree(old, e Entry) (bool, error) {
	if e.Mode.IsDir() {
		target, ok := t.Stat(old.Path)
		return ok && target.Mode.IsDir(), nil
	}
	if old.Mode != e.Mode || old.UID != e.UID || old.GID != e.GID || old.Link != e.Link ||
		old.Content.Size != e.Content.Size {
		return false, nil
	}
	a, err := old.Content.ReadAll()
	if err != nil {
		return false, err
	}
	b, err := e.Content.ReadAll()
	return bytes.Equal(a, b), err
}

// makeParents moves e to its real path and creates the folders above it, with no origin.
func (t *Tree) makeParents(e *Entry) error {
	e.Path = t.place(e.Path)
	var missing []string
	dir := path.Dir(e.Path)
	for ; t.entries[dir].Path == ""; dir = path.Dir(dir) {
		missing = append(missing, dir)
	}
	if parent := t.entries[dir]; !parent.Mode.IsDir() {
		return fmt.Errorf("%s supplies %s, but %s has made %s a file", e.Origin, e.Path, parent.Origin, dir)
	}
	for _, dir := range missing {
		t.entries[dir] = Dir(dir, 0o755, "")
	}
	return nil
}

// claimant returns the origin of e or, for a folder that was made as a parent, of something in it.
func (t *Tree) claimant(e Entry) string {
	for _, c := range append([]Entry{e}, t.Under(e.Path)...) {
		if c.Origin != "" {
			return c.Origin
		}
	}
	return ""
}

func (t *Tree) place(name string) string {
	dir, base := path.Split(path.Join("/", name))
	return path.Join(t.resolve(dir), base)
}

// maxLinks is the kernel's own limit on links in one path.
const maxLinks = 40

func (t *Tree) resolve(name string) string {
	at, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(at, rest[0])
		rest = rest[1:]
		e := t.entries[next]
		if !e.IsLink() || links == maxLinks {
			at = next
			continue
		}
		links++
		if path.IsAbs(e.Link) {
			at = "/"
		}
		rest = append(strings.Split(e.Link, "/"), rest...)
	}
	return at
}
