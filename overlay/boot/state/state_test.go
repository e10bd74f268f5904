//go:build linux

package state

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"kiln/overlay/boot/disktest"
)

var must, wantText = disktest.Must, disktest.WantText

// files maps paths to contents. "/" makes a folder and "-> x" a link.
type files map[string]string

func (f files) writeTo(t *testing.T, dir string) string {
	t.Helper()
	for name, text := range f {
		must(t, os.MkdirAll(filepath.Dir(dir+name), 0o755))
		must(t, os.RemoveAll(dir+name))
		if link, ok := strings.CutPrefix(text, "-> "); ok {
			must(t, os.Symlink(link, dir+name))
		} else if text == "/" {
			must(t, os.Mkdir(dir+name, 0o755))
		} else {
			must(t, os.WriteFile(dir+name, []byte(text), 0o644))
		}
	}
	return dir
}

// expect compares with all that a state holds, but for the init's own files and folders that are not empty.
func (f files) expect(t *testing.T, state string) {
	t.Helper()
	got := files{}
	must(t, filepath.WalkDir(state, func(p string, e fs.DirEntry, err error) error {
		name := p[len(state):]
		delete(got, filepath.Dir(name))
		text, _ := os.ReadFile(p)
		if link, err := os.Readlink(p); err == nil {
			got[name] = "-> " + link
		} else if name == "/kiln" {
			return fs.SkipDir
		} else if got[name] = string(text); e.IsDir() {
			got[name] = "/"
		}
		return err
	}))
	delete(got, "")
	if diff := cmp.Diff(f, got); diff != "" {
		t.Errorf("the state (-want +got):\n%s", diff)
	}
}

func newState(t *testing.T) string {
	t.Helper()
	state := t.TempDir()
	must(t, Open(state))
	return state
}

func fill(t *testing.T, state string, image files, persist ...string) {
	t.Helper()
	must(t, fillState(image.writeTo(t, t.TempDir()), state, []string{"/var", "/root"}, persist))
}

func TestInitialFilesAreCopiedWhereMissing(t *testing.T) {
	state, outside := newState(t), t.TempDir()
	factory := files{
		"/var/lib/a/db": "one", "/var/run": "-> /run", "/var/tmp": "/", "/root": "/", "/etc/not-persisted": "x",
	}.writeTo(t, t.TempDir())
	modes := map[string]fs.FileMode{
		"/var/tmp": fs.ModeDir | fs.ModeSticky | 0o777, "/root": fs.ModeDir | 0o700,
		"/var/lib/a/db": fs.ModeSetuid | 0o750,
	}
	for name, mode := range modes {
		must(t, os.Chmod(factory+name, mode))
	}
	must(t, fillState(factory, state, []string{"/var", "/root"}, nil))
	for name, want := range modes {
		if info, err := os.Stat(state + name); err != nil || info.Mode() != want {
			t.Errorf("%s is %v, %v; want %v", name, info, err, want)
		}
	}
	files{"/var/moved": "-> " + outside}.writeTo(t, state)
	fill(t, state, files{"/var/lib/a/db": "two", "/var/lib/a/new": "two", "/var/moved/file": "two"})
	files{
		"/var/lib/a/db": "one", "/var/lib/a/new": "two", "/var/run": "-> /run", "/var/tmp": "/", "/root": "/",
		"/var/moved": "-> " + outside,
	}.expect(t, state)
	files{}.expect(t, outside)
}

func TestPersistedFilesFollowTheImage(t *testing.T) {
	state := newState(t)
	one := files{
		"/etc/a/same": "1", "/etc/a/changes": "1", "/etc/a/goes/file": "1", "/etc/a/shared/file": "1",
		"/etc/a/kind": "1", "/etc/a/deleted": "1", "/etc/b.conf": "1",
	}
	two := files{"/etc/a/same": "1", "/etc/a/changes": "2", "/etc/a/kind/file": "2", "/etc/a/deleted": "1"}
	fill(t, state, one, "/etc/a", "/etc/b.conf")
	one.expect(t, state)
	files{
		"/etc/a/same": "edited", "/etc/a/changes": "edited", "/etc/a/shared/mine": "mine", "/etc/b.conf": "edited",
	}.writeTo(t, state)
	must(t, os.Remove(state+"/etc/a/deleted"))

	fill(t, state, two, "/etc/a")
	files{
		"/etc/a/same": "edited", "/etc/a/changes": "2", "/etc/a/shared/mine": "mine", "/etc/a/kind/file": "2",
		"/etc/a/deleted": "1", "/etc/b.conf": "edited",
	}.expect(t, state)

	fill(t, state, one, "/etc/a", "/etc/b.conf")
	one["/etc/a/same"], one["/etc/b.conf"], one["/etc/a/shared/mine"] = "edited", "edited", "mine"
	one.expect(t, state)
}

func TestCutUpdateIsTidiedByTheOldImage(t *testing.T) {
	state, one := newState(t), files{"/etc/a/changes": "1"}
	fill(t, state, one, "/etc/a")
	// The user's folder is in the way, so this update ends as if it was cut after some of its files.
	files{"/etc/a/z/mine": "mine"}.writeTo(t, state)
	two := files{"/etc/a/changes": "2", "/etc/a/new": "2", "/etc/a/z": "2"}.writeTo(t, t.TempDir())
	wantText(t, fillState(two, state, nil, []string{"/etc/a"}), "/etc/a/z")
	fill(t, state, one, "/etc/a")
	files{"/etc/a/changes": "1", "/etc/a/z/mine": "mine"}.expect(t, state)
}

func TestBindEnds(t *testing.T) {
	dir := files{"/state/file": "x", "/etc/conf": "x", "/etc/link": "-> /run/x"}.writeTo(t, t.TempDir())
	for _, name := range []string{"/file", "/conf", "/new/folder"} {
		must(t, makeBindEnds(dir+"/state"+name, dir+"/etc"+name))
	}
	wantText(t, makeBindEnds(dir+"/state/link", dir+"/etc/link"), "symbolic link")
	files{
		"/state/file": "x", "/etc/file": "", "/state/conf": "", "/etc/conf": "x",
		"/state/new/folder": "/", "/etc/new/folder": "/", "/etc/link": "-> /run/x",
	}.expect(t, dir)
	if got := fmt.Sprint(outermost([]string{"/etc/a/b", "/etc/a-b", "/etc/a", "/etc/a"})); got != "[/etc/a /etc/a-b]" {
		t.Errorf("got %s", got)
	}
}

func TestIdentityAndFormat(t *testing.T) {
	id := func(state string) string {
		id, err := machineID(state)
		must(t, err)
		return id
	}
	state := newState(t)
	if first := id(state); len(first) != 32 || id(state) != first || id(newState(t)) == first {
		t.Errorf("the machine id %q does not last, or is shared", first)
	}
	must(t, Open(state))
	files{formatFile: "2\n"}.writeTo(t, state)
	wantText(t, Open(state), `format "2"`, "boot a newer image")
}
