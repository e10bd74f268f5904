package lock

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"regexp"

	"github.com/moby/sys/atomicwriter"
	"go.yaml.in/yaml/v3"

	"kiln/internal/yamldoc"
)

// Format is the version of the file that this kiln reads and writes.
const Format = 1

const header = "# Written by kiln. Keep it beside kiln.yaml; kiln lock --update moves the pins.\n"

var sha256Pattern = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Load reads the lock file at path. A missing file has no pins.
func Load(path string) (*Lock, error) {
	loaded, err := read(path)
	if err != nil {
		return nil, err
	}
	return &Lock{path: path, loaded: loaded, used: merge()}, nil
}

func read(path string) (p pins, _ error) {
	data, err := yamldoc.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(bytes.TrimSpace(data)) == 0 {
		return p, nil
	}
	if err != nil {
		return p, err
	}
	if err := yamldoc.CheckBulk(path, data); err != nil {
		return p, err
	}
	if p, err = parse(data); err != nil {
		return p, fmt.Errorf("%s: %w; mend the file, or delete it to pin every input afresh", path, err)
	}
	if p.Format > Format {
		return p, fmt.Errorf("%s has format %d, and this kiln reads format %d; use a newer kiln", path, p.Format, Format)
	}
	return p, nil
}

func parse(data []byte) (pins, error) {
	if bytes.Contains(data, []byte("\n<<<<<<< ")) {
		return pins{}, errors.New("it holds a merge conflict")
	}
	var f pins
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	err := decoder.Decode(&f)
	if f.Format > Format {
		return f, nil
	}
	if typeErr, ok := errors.AsType[*yaml.TypeError](err); ok {
		return f, errors.New(typeErr.Errors[0])
	}
	if err != nil {
		return f, err
	}
	return f, f.check()
}

func (f pins) check() error {
	if f.Format < 1 {
		return errors.New("it has no format number")
	}
	for kind, names := range f.Values {
		for name, value := range names {
			if value == "" {
				return fmt.Errorf("the pin of %s %q is empty", kind, name)
			}
		}
	}
	for set, packages := range f.Debian {
		for _, p := range packages {
			if p.Name == "" || p.Version == "" || !fs.ValidPath(p.Path) || !sha256Pattern.MatchString(p.SHA256) || p.Size <= 0 {
				return fmt.Errorf("package %q in %q lacks a valid name, version, path, sha256 or size", p.Name, set)
			}
		}
	}
	return nil
}

// Save writes the file, whole or not at all, if anything changed. With prune it drops the pins that
// were not asked for, which is right only after a call that went through all of the spec's boards.
func (l *Lock) Save(prune bool) error {
	if len(l.Changes(prune)) == 0 {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	// A build of another board may have saved since this one began.
	current, err := read(l.path)
	if err != nil && !prune {
		return err
	}
	next, out := l.next(current, prune), bytes.NewBufferString(header)
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(next), encoder.Close()); err != nil {
		return err
	}
	if err := atomicwriter.WriteFile(l.path, out.Bytes(), 0o644); err != nil {
		return fmt.Errorf("cannot write %s: %w", l.path, err)
	}
	l.loaded = next
	return nil
}
