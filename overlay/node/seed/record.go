package seed

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/moby/sys/atomicwriter"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/manifest"
)

const recordFormat = 1

// record is what Prepare last did. It lets the next run remove an addon whose file is gone, and
// tells Watch what to look after.
type record struct {
	Format int      `json:"format"`
	Files  []file   `json:"files,omitempty"`
	Charts []string `json:"charts,omitempty"`
	// ImportSettings are the settings under which the image archives were imported.
	ImportSettings string `json:"importSettings,omitempty"`
}

// file is the manifest of an addon, or one of a component's.
type file struct {
	// Path is relative to k3s's manifests folder.
	Path string `json:"path"`
	Mode string `json:"mode"`
	// Component is empty for an addon.
	Component string `json:"component,omitempty"`
	// Inactive says why the file is not applied, if it is not.
	Inactive State `json:"inactive,omitempty"`
	// Rival is the hand-placed file that is in the way.
	Rival string `json:"rival,omitempty"`
	// Sequence names the addon, if that has hooks. Hook is nil for the addon's own file.
	Sequence string         `json:"sequence,omitempty"`
	Hook     *manifest.Hook `json:"hook,omitempty"`
}

func (f file) name() string { return addonName(f.Path) }

// isGone reports whether the file's objects are to leave the cluster.
func (f file) isGone() bool { return f.Inactive == omitted || f.Inactive == Disabled }

// addonName is k3s's name for the Addon object of a file.
func addonName(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".")
	return name
}

// recordFile returns the place of the record. That of a newer image is left for it to come back to,
// and this image keeps its own beside it.
func (c Config) recordFile() string {
	usual := c.inImage(layout.StateDir, "seed.json")
	var head struct {
		Format int `json:"format"`
	}
	if data, err := os.ReadFile(usual); err == nil && json.Unmarshal(data, &head) == nil && head.Format > recordFormat {
		return c.inImage(layout.StateDir, fmt.Sprintf("seed-%d.json", recordFormat))
	}
	return usual
}

func (c Config) loadRecord() (record, error) {
	data, err := os.ReadFile(c.recordFile())
	if err != nil {
		return record{}, err
	}
	var r record
	if err := json.Unmarshal(data, &r); err != nil {
		return record{}, err
	}
	if r.Format != recordFormat {
		return record{}, errors.New("it has a format that this image does not know")
	}
	return r, nil
}

// readRecord does without a damaged record: kiln's files are marked, and Watch finds what is left.
func (s *seeder) readRecord() record {
	r, err := s.loadRecord()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.warnings.Warnf(diag.Pos{File: s.recordFile()}, "cannot read the record of seeded addons, so a new one is made: %v", err)
	}
	return r
}

func (c Config) writeRecord(r record) error {
	r.Format = recordFormat
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return writeFile(c.recordFile(), append(data, '\n'))
}

// writeFile replaces a file unless it holds data already. The temporary file's name starts with a
// dot, so k3s passes over it.
func writeFile(name string, data []byte) error {
	if old, err := os.ReadFile(name); err == nil && bytes.Equal(old, data) {
		return nil
	}
	if err := makeDir(filepath.Dir(name)); err != nil {
		return err
	}
	return atomicwriter.WriteFile(name, data, 0o600)
}

func removeFile(name string) error { return unlessMissing(os.Remove(name)) }

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// fileNames lists a folder that may be missing.
func fileNames(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name()
	}
	return names, unlessMissing(err)
}

// makeDir makes a private folder. Missing parents stay open to all, as kubectl's users need them.
func makeDir(dir string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	return os.MkdirAll(dir, 0o700)
}
