package manifests

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/internal/store"
	"kiln/k3s"
	"kiln/overlay/node/addons/addonstest"
)

type image = addonstest.Image

var must, put, readTree = addonstest.Must, addonstest.Write, addonstest.ReadTree

func newConfig(t *testing.T) *Config {
	c := &Config{Root: t.TempDir(), K3s: &k3s.Config{Role: k3s.Server, Settings: k3s.Settings{}}}
	set(c, "data-dir", t.TempDir())
	return c
}

func set(c *Config, flag, value string) {
	c.K3s.Settings[flag] = k3s.Setting{Assignment: k3s.Assignment{Values: []string{value}}}
}

func TestPrepareManifests(t *testing.T) {
	type files = map[string]string
	// start is one start of k3s, after the files in put have appeared in the manifests folder.
	type start struct {
		image   image
		disable string
		hold    bool
		wipe    bool
		put     files
		written []string
	}
	hello := image{Addons: files{"hello": "v1"}}
	storage := image{Components: []string{"local-storage"}, Packaged: files{"local-storage.yaml": "ls"}}
	official := image{Components: []string{"coredns"}}
	hooked := image{Addons: hello.Addons, Hooks: map[string][]addonstest.Hook{
		"hello": {{Hook: manifest.Hook{Name: "hello-hook-0"}, Text: "h"}},
	}}
	tests := map[string]struct {
		starts  []start
		want    files
		warning string
	}{
		"an addon follows the image": {
			starts: []start{{image: hello}, {image: image{Addons: files{"hello:enforce": "v2"}}}},
			want:   files{"kiln/hello.yaml": marker + "v2"},
		},
		"a dropped addon is due a tombstone": {
			starts: []start{{image: hello}, {image: image{Addons: files{"zzz": "v1"}}}},
			want:   files{"kiln/zzz.yaml": marker + "v1", "zz-kiln-removed/hello.due": tombstone},
		},
		"also when its file is gone": {
			starts: []start{{image: hello}, {wipe: true}},
			want:   files{"zz-kiln-removed/hello.due": tombstone},
		},
		"also when the record does not know it": {
			starts: []start{{put: files{"kiln/hello.yaml": marker + "v1"}}},
			want:   files{"zz-kiln-removed/hello.due": tombstone},
		},
		"an addon that returns loses its tombstone": {
			starts: []start{{image: hello}, {}, {image: hello}},
			want:   files{"kiln/hello.yaml": marker + "v1"},
		},
		"so is a disabled one": {
			starts: []start{{image: hello}, {image: hello, disable: "other, hello"}},
			want:   files{"zz-kiln-removed/hello.due": tombstone},
		},
		"a once addon is withdrawn and gets no tombstone": {
			starts: []start{{image: hello}, {image: image{Addons: files{"hello:once": "v1"}}}, {}},
			want:   files{},
		},
		"a trial changes no addon": {
			starts: []start{{image: hello}, {image: image{Addons: files{"new": "n"}}, hold: true}},
			want:   files{"kiln/hello.yaml": marker + "v1"},
		},
		"the end of a trial does": {
			starts: []start{{image: hello}, {hold: true}, {wipe: true}},
			want:   files{"zz-kiln-removed/hello.due": tombstone},
		},
		"a hand-placed file of the same name wins": {
			starts:  []start{{image: hello}, {image: hello, put: files{"mine/hello.v2.YML": "mine"}}},
			want:    files{"mine/hello.v2.YML": "mine"},
			warning: "mine/hello.v2.YML: k3s would take this file and the image's hello for one addon",
		},
		"a hand-placed file is not pruned by a tombstone": {
			starts: []start{{put: files{"hello.yaml": "mine", "zz-kiln-removed/hello.yaml": tombstone}}},
			want:   files{"hello.yaml": "mine"},
		},
		"nor overwritten by a component": {
			starts:  []start{{image: storage, put: files{"local-storage.yaml": "mine"}}, {image: storage}},
			want:    files{"local-storage.yaml": "mine"},
			warning: "rename this file",
		},
		"a component returns when the config stops disabling it": {
			starts: []start{{image: storage}, {image: storage, disable: "local-storage"}, {image: storage}},
			want:   files{"local-storage.yaml": marker + "ls"},
		},
		"an official binary's files are left to it": {
			starts: []start{{image: official}, {image: official, put: files{"coredns.yaml": "staged"}}},
			want:   files{"coredns.yaml": "staged"},
		},
		"and removed when omitted, present or not": {
			starts: []start{{image: image{Components: []string{"coredns", "traefik"}}}, {put: files{"coredns.yaml": "staged"}}},
			want:   files{"zz-kiln-removed/coredns.due": tombstone, "zz-kiln-removed/traefik.due": tombstone},
		},
		"unless the config has written its own, which waits for the removal": {
			starts: []start{{image: official}, {put: files{"coredns.yaml": "mine"}, written: []string{"coredns.yaml"}}},
			want: files{
				"coredns.yaml": "mine", "zz-kiln-removed/coredns.due": tombstone, "zz-kiln-held/coredns.yaml.skip": marker,
			},
		},
		"a file named like an omitted component is kept": {
			starts: []start{{put: files{"traefik.yaml": "mine", "metrics-server/a.yaml": "a"}}, {disable: "traefik.yaml"}},
			want:   files{"traefik.yaml": "mine", "metrics-server/a.yaml": "a"},
		},
		"under another name if k3s would delete it": {
			starts: []start{{disable: "servicelb,traefik,mine", put: files{
				"servicelb/a.yaml": "a", "apps/traefik.yml": "t", "mine.yaml": "disabled on purpose",
			}}},
			want:    files{"servicelb-kept/a.yaml": "a", "apps/traefik-kept.yml": "t", "mine.yaml": "disabled on purpose"},
			warning: "so it is now apps/traefik-kept.yml",
		},
		"a trial hides what an official binary will write": {
			starts: []start{{image: official}, {image: official, hold: true}},
			want:   files{"zz-kiln-held/coredns.yaml.skip": marker},
		},
		"until its end": {
			starts: []start{{image: official, hold: true}, {image: official}},
			want:   files{},
		},
		"a fallback undoes the trial's removals": {
			starts: []start{{image: official}, {hold: true}, {image: official}},
			want:   files{},
		},
		"files that have changed wait for their turn among hooks": {
			starts: []start{{image: hooked, put: files{
				"kiln/hello.yaml": marker + "v0", "kiln/hello-hook-0.yaml": marker + "h",
			}}},
			want: files{"kiln/hello-hook-0.yaml": marker + "h"},
		},
		"hooks go with their addon": {
			starts: []start{{image: hooked}, {image: hooked, disable: "hello"}},
			want:   files{"zz-kiln-removed/hello.due": tombstone, "zz-kiln-removed/hello-hook-0.due": tombstone},
		},
		"a file that a new k3s lacks is removed": {
			starts: []start{
				{image: image{Packaged: files{"ccm.yaml": "c", "old.yaml": "o"}}},
				{image: image{Packaged: files{"ccm.yaml": "c"}}},
			},
			want: files{"ccm.yaml": marker + "c", "zz-kiln-removed/old.due": tombstone},
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			c, warnings := newConfig(t), ""
			for _, s := range test.starts {
				if s.wipe {
					must(t, os.RemoveAll(c.Path("")))
				}
				for rel, text := range s.put {
					put(t, c.Path(rel), text)
				}
				c.Image = s.image.Install(t, c.Root)
				set(c, "disable", s.disable)
				c.Hold, c.K3s.Manifests = s.hold, s.written
				found, err := Prepare(*c)
				must(t, err)
				warnings = found.String()
			}
			if diff := cmp.Diff(test.want, readTree(t, c.Path(""))); diff != "" {
				t.Errorf("manifests (-want +got):\n%s", diff)
			}
			if !strings.Contains(warnings, test.warning) || test.warning == "" && warnings != "" {
				t.Errorf("got warnings %q, want %q", warnings, test.warning)
			}
		})
	}
}

func TestPrepareLeavesANewerRecord(t *testing.T) {
	const newer = `{"format": 2, "files": {"of": "another shape"}}`
	c := newConfig(t)
	put(t, c.inImage(layout.StateDir, "seed.json"), newer)
	for _, img := range []image{{Addons: map[string]string{"hello": "v1"}}, {}} {
		must(t, os.RemoveAll(c.Path("")))
		c.Image = img.Install(t, c.Root)
		_, err := Prepare(*c)
		must(t, err)
	}
	if got := readTree(t, c.inImage(layout.StateDir))["seed.json"]; got != newer {
		t.Errorf("the record became %s", got)
	}
	if len(readTree(t, c.Path(tombstoneFolder))) != 1 {
		t.Error("the addon that this image placed was forgotten")
	}
}

func TestPrepareSurvivesADamagedRecord(t *testing.T) {
	for _, damaged := range []string{"", `{"format": 1, "files": [`} {
		c := newConfig(t)
		c.Image = image{Addons: map[string]string{"hello": "v1"}}.Install(t, c.Root)
		put(t, c.recordFile(), damaged)
		warnings, err := Prepare(*c)
		must(t, err)
		if r, err := c.loadRecord(); err != nil || len(r.Files) == 0 || len(warnings) != 1 {
			t.Errorf("after %q: record %v, error %v, warnings %s", damaged, r, err, warnings)
		}
	}
}

func TestPrepareImages(t *testing.T) {
	c := newConfig(t)
	c.K3s.Role = k3s.Agent
	path := func(name string) string { return filepath.Join(c.K3s.ImagesDir(), name) }
	put(t, path("mine.tar"), "mine")
	cacheOf := func(names ...string) string {
		for i, name := range names {
			names[i] = fmt.Sprintf(`%q:{"size":1}`, path(name))
		}
		return "{" + strings.Join(names, ",") + "}"
	}
	start := func(cache string, archives ...string) {
		t.Helper()
		c.Image = image{Archives: archives, Addons: map[string]string{"hello": "v1"}}.Install(t, c.Root)
		_, err := Prepare(*c)
		must(t, err)
		want := map[string]string{".cache.json": cache, "mine.tar": "mine"}
		for _, name := range archives {
			want[name] = name
		}
		if diff := cmp.Diff(want, readTree(t, c.K3s.ImagesDir())); diff != "" {
			t.Errorf("import folder (-want +got):\n%s", diff)
		}
		// What k3s then leaves behind.
		put(t, c.K3s.ImportCache(), cacheOf(append(archives, "mine.tar")...))
		put(t, c.K3s.ContainerdDir()+"/io.containerd.metadata.v1.bolt/meta.db", "")
		put(t, c.K3s.ContainerdDir()+"/io.containerd.content.v1.content/blobs/sha256", "")
	}
	start("{}", "a.tar", "b.tar")
	start(cacheOf("a.tar", "b.tar"), "a.tar", "b.tar")
	start(cacheOf("b.tar"), "b.tar", "c.tar")
	must(t, os.RemoveAll(filepath.Join(c.K3s.DataDir(), "agent/containerd")))
	start("{}", "b.tar")
	set(c, "snapshotter", "native")
	start("{}", "b.tar")
	if files := readTree(t, filepath.Join(c.K3s.DataDir(), "server")); len(files) > 0 {
		t.Errorf("an agent got %v", files)
	}
}

func TestPrepareCharts(t *testing.T) {
	c := newConfig(t)
	dir := filepath.Join(c.K3s.DataDir(), "server/static/charts")
	put(t, filepath.Join(dir, "mine.tgz"), "mine.tgz")
	for _, step := range []struct {
		chart string
		hold  bool
		want  []string
	}{
		{"a.tgz", false, []string{"a.tgz", "mine.tgz"}},
		{"b.tgz", true, []string{"a.tgz", "b.tgz", "mine.tgz"}},
		{"b.tgz", false, []string{"b.tgz", "mine.tgz"}},
	} {
		c.Image = image{Charts: []string{step.chart}}.Install(t, c.Root)
		c.Hold = step.hold
		_, err := Prepare(*c)
		must(t, err)
		if got, _ := store.Names(dir); !cmp.Equal(got, step.want) {
			t.Errorf("got charts %v, want %v", got, step.want)
		}
	}
}
