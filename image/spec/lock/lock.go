// Package lock keeps kiln.lock, which pins each input of a build to what it was when first used.
package lock

import (
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/singleflight"
)

// Package pins a Debian package. It holds enough to resolve dependencies with no index.
type Package struct {
	Name    string `yaml:"name"`
	Version string `yaml:"version"`
	Arch    string `yaml:"arch"`
	Suite   string `yaml:"suite"`
	// Released is the date of the suite's index, by which the snapshot archive finds the file.
	Released string `yaml:"released"`
	// Path is relative to the mirror.
	Path      string `yaml:"path"`
	SHA256    string `yaml:"sha256"`
	Size      int64  `yaml:"size"`
	Priority  string `yaml:"priority,omitempty"`
	Depends   string `yaml:"depends,omitempty"`
	Provides  string `yaml:"provides,omitempty"`
	Conflicts string `yaml:"conflicts,omitempty"`
}

type key struct{ kind, name string }

// pins is the content of a lock file.
type pins struct {
	values map[key]string
	debian map[string][]Package
}

func newPins() pins { return pins{map[key]string{}, map[string][]Package{}} }

// add copies in the pins of other, over those with the same keys.
func (p pins) add(other pins) {
	maps.Copy(p.values, other.values)
	maps.Copy(p.debian, other.debian)
}

// Lock is a lock file and what a build has asked of it. It is safe for concurrent use.
type Lock struct {
	path      string
	resolving singleflight.Group

	mu     sync.Mutex
	loaded pins
	used   pins
	// renewed means that the loaded pins serve only to tell what has changed.
	renewed bool
}

// New returns a lock with no pins, whatever the file at path holds.
func New(path string) *Lock { return &Lock{path: path, loaded: newPins(), used: newPins()} }

// Renew has every input resolved afresh. Call it before any is asked for.
func (l *Lock) Renew() { l.renewed = true }

// Pin returns the value to which an input is pinned. For a new input it calls resolve, once.
// The kind is a word such as "image", "chart", "release", "module" or "toolchain".
func (l *Lock) Pin(kind, name string, resolve func() (string, error)) (string, error) {
	k := key{kind, name}
	value, err, _ := l.resolving.Do(kind+"\x00"+name, func() (any, error) {
		value, ok := l.lookup(k)
		if !ok {
			var err error
			if value, err = resolve(); err != nil {
				return "", err
			}
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.used.values[k] = value
		return value, nil
	})
	return value.(string), err
}

func (l *Lock) lookup(k key) (string, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if value, ok := l.used.values[k]; ok {
		return value, true
	}
	value, ok := l.loaded.values[k]
	return value, ok && !l.renewed
}

// Debian returns the packages pinned for a set, such as one board's root.
func (l *Lock) Debian(set string) []Package {
	l.mu.Lock()
	defer l.mu.Unlock()
	if packages, ok := l.used.debian[set]; ok || l.renewed {
		return slices.Clone(packages)
	}
	return slices.Clone(l.loaded.debian[set])
}

// UseDebian records the packages that a set now holds.
func (l *Lock) UseDebian(set string, packages []Package) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.used.debian[set] = slices.Clone(packages)
}

// Changes lists what Save would change, in order, as lines like "add image nginx:1 sha256:…".
func (l *Lock) Changes(prune bool) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	before, after := l.loaded.lines(), l.next(prune).lines()
	var changes []string
	for _, line := range slices.Sorted(maps.Keys(after)) {
		if !before[line] {
			changes = append(changes, "add "+line)
		}
	}
	for _, line := range slices.Sorted(maps.Keys(before)) {
		if !after[line] {
			changes = append(changes, "drop "+line)
		}
	}
	return changes
}

func (l *Lock) next(prune bool) pins {
	next := newPins()
	if !prune {
		next.add(l.loaded)
	}
	next.add(l.kept())
	return next
}

// kept returns the pins that outlast a pruning: those that were asked for, and the compilers if none was. A lock
// may pin the Go that compiled kiln's own programs, and must still pass as unchanged.
func (l *Lock) kept() pins {
	kept := newPins()
	kept.add(l.used)
	isCompiler := func(k key) bool { return k.kind == "toolchain" }
	if !l.renewed && !slices.ContainsFunc(slices.Collect(maps.Keys(l.used.values)), isCompiler) {
		for k, value := range l.loaded.values {
			if isCompiler(k) {
				kept.values[k] = value
			}
		}
	}
	return kept
}

func (p pins) lines() map[string]bool {
	lines := map[string]bool{}
	for k, value := range p.values {
		lines[k.kind+" "+k.name+" "+value] = true
	}
	for set, packages := range p.debian {
		for _, pkg := range packages {
			lines["package "+pkg.Name+" "+pkg.Version+" ("+set+")"] = true
		}
	}
	return lines
}
