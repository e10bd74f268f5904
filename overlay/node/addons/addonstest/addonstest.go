// Package addonstest lays out the files of an image in a folder, for tests of what a node does with them.
package addonstest

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/internal/store"
)

// Image is what a test image holds.
type Image struct {
	Version    string
	Components []string
	// Addons maps "name" or "name:mode" to the rendered text.
	Addons map[string]string
	Hooks  map[string][]Hook
	// Packaged is nil for an official k3s binary.
	Packaged map[string]string
	// Archives and Charts are files that hold their own names.
	Archives, Charts []string
}

// Hook is a file of hooks.
type Hook struct {
	manifest.Hook
	Text string
}

// Install puts the image in place of the one in root.
func (img Image) Install(t *testing.T, root string) *manifest.Manifest {
	t.Helper()
	Must(t, os.RemoveAll(root+"/usr"))
	write := func(dir, name, text string) { Write(t, filepath.Join(root, dir, name), text) }
	m := &manifest.Manifest{Version: img.Version, Components: img.Components}
	for key, text := range img.Addons {
		name, mode, _ := strings.Cut(key, ":")
		entry := manifest.Addon{Name: name, Mode: cmp.Or(mode, manifest.ModeApply)}
		for _, h := range img.Hooks[name] {
			entry.Hooks = append(entry.Hooks, h.Hook)
			write(layout.AddonsDir, h.Name+".yaml", h.Text)
		}
		m.Addons = append(m.Addons, entry)
		write(layout.AddonsDir, name+".yaml", text)
	}
	for name, text := range img.Packaged {
		write(layout.PackagedDir, name, text)
	}
	for _, name := range img.Archives {
		write(layout.ImagesDir, name, name)
	}
	for _, name := range img.Charts {
		write(layout.ChartsDir, name, name)
	}
	return m
}

// Must ends the test at an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Write writes a file, and makes its folder.
func Write(t *testing.T, name, text string) {
	t.Helper()
	Must(t, store.Write(name, []byte(text), 0o600))
}

// ReadTree returns the text of each file below dir.
func ReadTree(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	Must(t, store.UnlessMissing(fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		files[name] = string(data)
		if err != nil {
			files[name] = "unreadable"
		}
		return nil
	})))
	return files
}
