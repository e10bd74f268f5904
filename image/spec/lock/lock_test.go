package lock

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

var bash = Package{
	Name: "bash", Version: "5.20", Arch: "amd64", Suite: "trixie", Released: "2025-08-09", Path: "pool/b.deb",
	SHA256: strings.Repeat("1", 64), Size: 1,
}

func load(t *testing.T, path string) *Lock {
	t.Helper()
	l, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func pin(t *testing.T, l *Lock, name, latest, want string) {
	t.Helper()
	if got, err := l.Pin("image", name, func() (string, error) { return latest, nil }); err != nil || got != want {
		t.Fatalf("%s is pinned to %q, %v; want %q", name, got, err, want)
	}
}

func save(t *testing.T, l *Lock, prune bool, want ...string) {
	t.Helper()
	if got := l.Changes(prune); !slices.Equal(got, want) {
		t.Errorf("the changes are %q, want %q", got, want)
	}
	if err := l.Save(prune); err != nil {
		t.Fatal(err)
	}
}

func TestPinsAreAddedAndDroppedButNeverMoved(t *testing.T) {
	path := filepath.Join(t.TempDir(), "kiln.lock")
	l := load(t, path)
	pin(t, l, "a", "1.10", "1.10")
	pin(t, l, "b: #\n", "null", "null")
	l.UseDebian("root", []Package{bash})
	save(t, l, true, "add image a 1.10", "add image b: #\n null", "add package bash 5.20 (root)")

	l = load(t, path)
	pin(t, l, "a", "2", "1.10")
	if got := l.Debian("root"); !slices.Equal(got, []Package{bash}) {
		t.Errorf("the packages are %v", got)
	}
	save(t, l, false)
	save(t, l, true, "drop image b: #\n null", "drop package bash 5.20 (root)")
	pin(t, load(t, path), "b: #\n", "new", "new")
}

func TestBuildsOfTwoBoardsKeepEachOthersPins(t *testing.T) {
	path := filepath.Join(t.TempDir(), "kiln.lock")
	first, second := load(t, path), load(t, path)
	pin(t, first, "a", "1", "1")
	pin(t, second, "b", "1", "1")
	save(t, first, false, "add image a 1")
	save(t, second, false, "add image b 1")
	pin(t, load(t, path), "a", "2", "1")
}

func TestAnInputIsResolvedOnce(t *testing.T) {
	l, offline := New(""), errors.New("offline")
	_, err := l.Pin("chart", "web", func() (string, error) { return "", offline })
	if !errors.Is(err, offline) || len(l.Changes(true)) > 0 {
		t.Fatalf("a failure gives %v and %v", err, l.Changes(true))
	}
	var calls atomic.Int64
	var group sync.WaitGroup
	for range 50 {
		group.Go(func() {
			if got, err := l.Pin("chart", "web", func() (string, error) { calls.Add(1); return "1", nil }); got != "1" {
				t.Errorf("got %q, %v", got, err)
			}
		})
	}
	group.Wait()
	if calls.Load() != 1 {
		t.Errorf("it was resolved %d times", calls.Load())
	}
}

func TestLoad(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeffformat: 1\r\npins:\r\n  image:\r\n    a: b\r\n": "",
		"format: 1\npins:\ndebian:\n  root:\n":                 "",
		" \n":                                                  "",
		"format: 2\nnew: thing\n":                              "use a newer kiln",
		"pins: {}\n":                                           "no format number",
		"format: 1\npin: {}\n":                                 "line 2",
		"format: 1\npins: {image: {a: }}\n":                    `the pin of image "a" is empty`,
		"format: 1\n<<<<<<< HEAD\n":                            "merge conflict",
		"format: 1\ndebian: {root: [{name: a, version: '1', path: p, size: 1}]}": `package "a" in "root" lacks`,
	} {
		path := filepath.Join(t.TempDir(), "kiln.lock")
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		if _, err := Load(path); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

func TestACompilerStaysPinnedUntilAnotherIsUsed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "kiln.lock")
	compile := func(version string) *Lock {
		l := load(t, path)
		if _, err := l.Pin("toolchain", version, func() (string, error) { return "Go", nil }); err != nil {
			t.Fatal(err)
		}
		return l
	}
	save(t, compile("go1.26.3"), true, "add toolchain go1.26.3 Go")
	l := load(t, path)
	pin(t, l, "a", "1", "1")
	save(t, l, true, "add image a 1")
	save(t, compile("go1.26.4"), true, "add toolchain go1.26.4 Go", "drop image a 1", "drop toolchain go1.26.3 Go")
	l = load(t, path)
	l.Renew()
	save(t, l, true, "drop toolchain go1.26.4 Go")
}
