package seed

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"kiln/internal/layout"
)

// importCache is the file whose presence makes k3s import an archive only once.
const importCache = ".cache.json"

// storeParts are what containerd's store has once it holds an image.
var storeParts = []string{"io.containerd.metadata.v1.bolt/meta.db", "io.containerd.content.v1.content/blobs/sha256"}

func (c Config) importDir() string { return filepath.Join(c.DataDir, "agent", "images") }

// linkImages makes the image's archives, and no others of kiln's, appear in k3s's import folder.
func (s *seeder) linkImages() error {
	source := s.inImage(layout.ImagesDir)
	archives, err := fileNames(source)
	if err := errors.Join(err, makeDir(s.importDir())); err != nil {
		return err
	}
	present, err := fileNames(s.importDir())
	errs := []error{err}
	for _, name := range present {
		link := filepath.Join(s.importDir(), name)
		if target, err := os.Readlink(link); err == nil && filepath.Dir(target) == source && !slices.Contains(archives, name) {
			errs = append(errs, os.Remove(link))
		}
	}
	for _, name := range archives {
		if !slices.Contains(present, name) {
			errs = append(errs, os.Symlink(filepath.Join(source, name), filepath.Join(s.importDir(), name)))
		}
	}
	return errors.Join(append(errs, s.trimImportCache(archives))...)
}

// trimImportCache leaves in k3s's cache only those of kiln's archives that need no new import.
// Users' archives are dropped from it, because k3s would overlook most changes to them.
func (s *seeder) trimImportCache(archives []string) error {
	name := filepath.Join(s.importDir(), importCache)
	// An import unpacks for one snapshotter, and tags the images for these registries.
	settings := fmt.Sprint(s.Settings["snapshotter"], s.Settings["system-default-registry"], s.Settings["airgap-extra-registry"])
	var cached map[string]json.RawMessage
	data, err := os.ReadFile(name)
	if err != nil || json.Unmarshal(data, &cached) != nil || cached == nil || settings != s.last.ImportSettings || !s.hasStore() {
		cached = map[string]json.RawMessage{}
	}
	maps.DeleteFunc(cached, func(path string, _ json.RawMessage) bool { return !slices.Contains(archives, filepath.Base(path)) })
	if data, err = json.Marshal(cached); err != nil {
		return err
	}
	if err := writeFile(name, data); err != nil {
		return err
	}
	s.next.ImportSettings = settings
	return nil
}

func (c Config) hasStore() bool {
	return !slices.ContainsFunc(storeParts, func(part string) bool {
		_, err := os.Stat(filepath.Join(c.DataDir, "agent", "containerd", part))
		return err != nil
	})
}
