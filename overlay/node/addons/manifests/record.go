package manifests

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/k3s"
	"kiln/overlay/node/addons/status"
)

const recordFormat = 1

// record is what Prepare last did. It lets the next run remove an addon whose file is gone, and
// tells package addons what to look after.
type record struct {
	Format int      `json:"format"`
	Files  []File   `json:"files,omitempty"`
	Charts []string `json:"charts,omitempty"`
	// ImportSettings are the settings under which the image archives were imported.
	ImportSettings string `json:"importSettings,omitempty"`
}

// File is the manifest of an addon, or one of a component's.
type File struct {
	// Path is relative to k3s's manifests folder.
	Path string `json:"path"`
	Mode string `json:"mode"`
	// Component is empty for an addon.
	Component string `json:"component,omitempty"`
	// Inactive says why the file is not applied, if it is not.
	Inactive status.State `json:"inactive,omitempty"`
	// Conflict is the hand-placed file that is in the way.
	Conflict string `json:"rival,omitempty"`
	// Sequence names the addon, if that has hooks. Hook is nil for the addon's own file.
	Sequence string         `json:"sequence,omitempty"`
	Hook     *manifest.Hook `json:"hook,omitempty"`
}

// Name returns that of the file's Addon.
func (f File) Name() string { return k3s.AddonName(f.Path) }

// IsGone reports whether the file's objects are to leave the cluster.
func (f File) IsGone() bool { return f.Inactive == status.Omitted || f.Inactive == status.Disabled }

// recordFile returns the place of the record. That of a newer image is left for it to come back to,
// and this image keeps its own beside it.
func (c Config) recordFile() string {
	usual := c.inImage(layout.StateDir, "seed.json")
	var head struct {
		Format int `json:"format"`
	}
	data, err := os.ReadFile(usual)
	if err == nil && json.Unmarshal(data, &head) == nil && head.Format > recordFormat {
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

// Files returns those that Prepare has last dealt with.
func (c Config) Files() ([]File, error) {
	r, err := c.loadRecord()
	return r.Files, err
}

func (c Config) writeRecord(r record) error {
	r.Format = recordFormat
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return write(c.recordFile(), append(data, '\n'))
}
