package image

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kiln/image/spec"
	"kiln/image/spec/starter"
	"kiln/internal/update"
	"kiln/overlay/config/plan"
)

// checkFolder loads a folder's spec and translates each cloud-config beside it, which must give no diagnostic.
func checkFolder(t *testing.T, dir string) {
	t.Helper()
	specFile := filepath.Join(dir, "kiln.yaml")
	files, _ := filepath.Glob(filepath.Join(dir, "*.yaml"))
	checked := 0
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		if !strings.HasPrefix(string(data), "#cloud-config") {
			continue
		}
		checked++
		data = []byte(strings.ReplaceAll(string(data), "replace-this-", "k7q2-")) // as a user would
		if translation, err := Translate(specFile, []plan.Source{{Name: file, Data: data}}); err != nil {
			t.Error(err)
		} else if len(translation.Diagnostics) > 0 {
			t.Error(translation.Diagnostics)
		}
	}
	// Package cluster/file tests what is derived from a cluster file.
	if slices.Contains(files, filepath.Join(dir, "cluster.yaml")) {
		if _, err := Translate(specFile, nil); err != nil {
			t.Error(err)
		}
	} else if checked == 0 {
		t.Errorf("%s has no cloud-config", dir)
	}
}

func TestExamples(t *testing.T) {
	dirs, _ := filepath.Glob("../examples/*")
	if len(dirs) == 0 {
		t.Fatal("there are no examples")
	}
	for _, dir := range dirs {
		checkFolder(t, dir)
	}
}

func TestInit(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "My Lab (2)")
	if _, err := starter.Write(dir); err != nil {
		t.Fatal(err)
	}
	checkFolder(t, dir)
	s, _, _ := loadSpec(filepath.Join(dir, "kiln.yaml"), nil)
	if s.Name != "my-lab-2" {
		t.Errorf("the image is named %q", s.Name)
	}
	key, err := spec.Signing{}.Key(filepath.Join(dir, "kiln.key"))
	if err != nil || !slices.Equal(s.Signing.Trusted, []string{update.PublicHalf(key)}) {
		t.Errorf("the spec does not trust the new key (%v)", err)
	}
	if _, err := starter.Write(dir); err == nil || !strings.Contains(err.Error(), "already there") {
		t.Errorf("a second init: got %v, want a refusal", err)
	}
}

func TestBakedConfig(t *testing.T) {
	for _, c := range []struct {
		config     string
		components []string
		fault      string
	}{
		{
			config:     "k3os: {k3s_args: [server, --disable=local-storage, --disable-network-policy]}",
			components: []string{"coredns"},
		},
		{config: "k3s: {role: agent}", components: []string{"coredns", "local-storage", "network-policy"}},
		{config: "k3s:\n  args: [--tls-sam=x]", fault: "defaults.yaml:2:"},
	} {
		dir := t.TempDir()
		for name, text := range map[string]string{
			"kiln.yaml":     "name: edge\ncomponents: [coredns, local-storage, network-policy]\nconfig: defaults.yaml\n",
			"defaults.yaml": c.config,
		} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		switch s, _, err := loadSpec(filepath.Join(dir, "kiln.yaml"), nil); {
		case c.fault != "":
			if err == nil || !strings.Contains(err.Error(), c.fault) {
				t.Errorf("%s: got %v, want an error at %s", c.config, err, c.fault)
			}
		case err != nil:
			t.Errorf("%s: %v", c.config, err)
		case !slices.Equal(s.Components, c.components):
			t.Errorf("%s: the image holds %q, want %q", c.config, s.Components, c.components)
		}
	}
}
