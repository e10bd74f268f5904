package seed

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kiln/internal/layout"
	"kiln/internal/manifest"
)

// image is what a test image holds. Addons maps "name" or "name:mode" to the rendered text.
type image struct {
	version    string
	components []string
	addons     map[string]string
	hooks      map[string][]hookFile
	// packaged is nil for an official k3s binary.
	packaged map[string]string
	archives []string
	charts   []string
}

type hookFile struct {
	manifest.Hook
	text string
}

func newConfig(t *testing.T) *Config {
	t.Helper()
	return &Config{Root: t.TempDir(), DataDir: t.TempDir(), Server: true, NodeName: "one", Settings: map[string][]string{}}
}

// install puts an image in place of the one in c.Root.
func (img image) install(t *testing.T, c *Config) {
	t.Helper()
	must(t, os.RemoveAll(c.inImage("/usr")))
	c.Manifest = &manifest.Manifest{Version: img.version, Components: img.components}
	for key, text := range img.addons {
		name, mode, found := strings.Cut(key, ":")
		if !found {
			mode = manifest.ModeApply
		}
		entry := manifest.Addon{Name: name, Mode: mode}
		for _, h := range img.hooks[name] {
			entry.Hooks = append(entry.Hooks, h.Hook)
			write(t, c.inImage(layout.AddonsDir, h.Name+".yaml"), h.text)
		}
		c.Manifest.Addons = append(c.Manifest.Addons, entry)
		write(t, c.inImage(layout.AddonsDir, name+".yaml"), text)
	}
	for name, text := range img.packaged {
		write(t, c.inImage(layout.PackagedDir, name), text)
	}
	for _, name := range img.archives {
		write(t, c.inImage(layout.ImagesDir, name), name)
	}
	for _, name := range img.charts {
		write(t, c.inImage(layout.ChartsDir, name), name)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, name, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(name), 0o755))
	must(t, os.WriteFile(name, []byte(text), 0o600))
}

// readTree returns the text of each file below dir.
func readTree(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	must(t, unlessMissing(fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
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
