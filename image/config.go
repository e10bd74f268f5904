package image

import (
	"errors"
	"io/fs"
	"slices"
	"strings"

	"kiln/image/disk"
	"kiln/image/input/payload"
	"kiln/image/spec"
	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/internal/progress"
	"kiln/internal/yamldoc"
	"kiln/k3s"
	"kiln/k3s/recipe"
	"kiln/overlay"
)

// joinDetails stands in for what each node's own config will add to a baked-in one.
var joinDetails = overlay.Source{Name: "node config", Data: []byte("k3os: {server_url: 'https://server.invalid:6443', token: unknown}")}

// loadSpec reads a spec and its baked-in config. Components that this config disables are taken out of the spec.
func loadSpec(file string, report *progress.Reporter) (_ *spec.Spec, config []byte, _ error) {
	s, err := spec.Load(file)
	if err != nil {
		return nil, nil, err
	}
	s.Components = k3s.WithDefaults(s.Components, s.K3s.Flannel)
	if s.Config != "" {
		if config, err = yamldoc.ReadFile(string(s.Config)); err != nil {
			return nil, nil, err
		}
		translation := translateBaked(s, config, outline(s))
		if err := warnOrFail(translation.Diagnostics, report); err != nil {
			return nil, nil, err
		}
		s.Components = slices.DeleteFunc(s.Components, func(name string) bool { return slices.Contains(translation.Disabled(), name) })
	}
	return s, config, warnOrFail(payload.Check(s), report)
}

// translateBaked translates a spec's config. That of an agent may leave it to each node to name the cluster.
func translateBaked(s *spec.Spec, config []byte, image *manifest.Manifest) *overlay.Translation {
	baked := overlay.Source{Name: string(s.Config), Data: config, Baked: true}
	translation := overlay.Translate([]overlay.Source{baked}, image)
	if translation.K3s.Role == k3s.Agent && translation.Diagnostics.Err() != nil {
		return overlay.Translate([]overlay.Source{joinDetails, baked}, image)
	}
	return translation
}

// outline is as much of an image's manifest as its spec alone tells.
func outline(s *spec.Spec) *manifest.Manifest {
	m := &manifest.Manifest{
		Format: manifest.Format, Name: s.Name, Version: s.Version, Components: s.Components, SlotSize: int64(s.Disk.SlotSize),
		K3s: manifest.K3s{Source: s.K3s.Source, Flannel: s.K3s.Flannel}, PublicKeys: s.Signing.Trusted,
	}
	if m.K3s.Version = s.K3s.Version; s.K3s.Source == manifest.SourceBuild {
		m.K3s.Version = recipe.Version
	}
	for _, addon := range s.Addons {
		m.Addons = append(m.Addons, manifest.Addon{Name: addon.Name, Mode: addon.Mode})
	}
	return m
}

// Translate shows what a node that runs the image of specFile would do for the given config sources.
func Translate(specFile string, sources []overlay.Source, onDisk ...k3s.File) (*overlay.Translation, error) {
	s, baked, err := loadSpec(specFile, nil)
	if err != nil {
		return nil, err
	}
	if baked != nil {
		sources = slices.Insert(slices.Clone(sources), 0, overlay.Source{Name: string(s.Config), Data: baked, Baked: true})
	}
	return overlay.Translate(sources, outline(s), onDisk...), nil
}

// readConfig reads a config file, if one is named, and translates it as a node that runs the image would.
func readConfig(file string, built *disk.Image) (config []byte, _ *overlay.Translation, _ error) {
	sources, err := bakedSources(built.Root)
	if err != nil {
		return nil, nil, err
	}
	if file != "" {
		if config, err = yamldoc.ReadFile(file); err != nil {
			return nil, nil, err
		}
		sources = append(sources, overlay.Source{Name: file, Data: config})
	}
	return config, overlay.Translate(sources, built.Manifest), nil
}

// bakedSources returns the config in an image's root, if there is one.
func bakedSources(root fs.FS) ([]overlay.Source, error) {
	baked, err := fs.ReadFile(root, strings.TrimPrefix(layout.BakedConfig, "/"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return []overlay.Source{{Name: layout.BakedConfig, Data: baked, Baked: true}}, err
}

// warnOrFail prints the warnings and returns the errors.
func warnOrFail(found diag.List, report *progress.Reporter) error {
	for _, d := range found {
		if d.Severity == diag.Warning {
			report.Warnf("%v", d)
		}
	}
	return found.Err()
}
