package seed

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"kiln/internal/layout"
	"kiln/internal/manifest"
)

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
	hello := image{addons: files{"hello": "v1"}}
	storage := image{components: []string{"local-storage"}, packaged: files{"local-storage.yaml": "ls"}}
	official := image{components: []string{"coredns"}}
	hooked := image{addons: hello.addons, hooks: map[string][]hookFile{"hello": {{manifest.Hook{Name: "hello-hook-0"}, "h"}}}}
	tests := map[string]struct {
		starts  []start
		want    files
		warning string
	}{
		"an addon follows the image": {
			starts: []start{{image: hello}, {image: image{addons: files{"hello:enforce": "v2"}}}},
			want:   files{"kiln/hello.yaml": marker + "v2"},
		},
		"a dropped addon is due a tombstone": {
			starts: []start{{image: hello}, {image: image{addons: files{"zzz": "v1"}}}},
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
		"a once addon is withdrawn and never buried": {
			starts: []start{{image: hello}, {image: image{addons: files{"hello:once": "v1"}}}, {}},
			want:   files{},
		},
		"a trial changes no addon": {
			starts: []start{{image: hello}, {image: image{addons: files{"new": "n"}}, hold: true}},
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
			starts: []start{{image: image{components: []string{"coredns"}}}, {image: image{components: []string{"coredns"}}, put: files{"coredns.yaml": "staged"}}},
			want:   files{"coredns.yaml": "staged"},
		},
		"and buried when omitted, present or not": {
			starts: []start{{image: image{components: []string{"coredns", "traefik"}}}, {put: files{"coredns.yaml": "staged"}}},
			want:   files{"zz-kiln-removed/coredns.due": tombstone, "zz-kiln-removed/traefik.due": tombstone},
		},
		"unless the config has written its own, which waits for the removal": {
			starts: []start{{image: official}, {put: files{"coredns.yaml": "mine"}, written: []string{"coredns.yaml"}}},
			want:   files{"coredns.yaml": "mine", "zz-kiln-removed/coredns.due": tombstone, "zz-kiln-held/coredns.yaml.skip": marker},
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
		"a fallback undoes the trial's burials": {
			starts: []start{{image: official}, {hold: true}, {image: official}},
			want:   files{},
		},
		"files that have changed wait for their turn among hooks": {
			starts: []start{{image: hooked, put: files{"kiln/hello.yaml": marker + "v0", "kiln/hello-hook-0.yaml": marker + "h"}}},
			want:   files{"kiln/hello-hook-0.yaml": marker + "h"},
		},
		"hooks go with their addon": {
			starts: []start{{image: hooked}, {image: hooked, disable: "hello"}},
			want:   files{"zz-kiln-removed/hello.due": tombstone, "zz-kiln-removed/hello-hook-0.due": tombstone},
		},
		"a file that a new k3s lacks is buried": {
			starts: []start{{image: image{packaged: files{"ccm.yaml": "c", "old.yaml": "o"}}}, {image: image{packaged: files{"ccm.yaml": "c"}}}},
			want:   files{"ccm.yaml": marker + "c", "zz-kiln-removed/old.due": tombstone},
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			c, warnings := newConfig(t), ""
			for _, s := range test.starts {
				if s.wipe {
					must(t, os.RemoveAll(c.manifestPath("")))
				}
				for rel, text := range s.put {
					write(t, c.manifestPath(rel), text)
				}
				s.image.install(t, c)
				c.Settings["disable"], c.Hold, c.Written = []string{s.disable}, s.hold, s.written
				found, err := Prepare(*c)
				must(t, err)
				warnings = found.String()
			}
			if diff := cmp.Diff(test.want, readTree(t, c.manifestPath(""))); diff != "" {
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
	write(t, c.inImage(layout.StateDir, "seed.json"), newer)
	for _, img := range []image{{addons: map[string]string{"hello": "v1"}}, {}} {
		must(t, os.RemoveAll(c.manifestPath("")))
		img.install(t, c)
		_, err := Prepare(*c)
		must(t, err)
	}
	if got := readTree(t, c.inImage(layout.StateDir))["seed.json"]; got != newer {
		t.Errorf("the record became %s", got)
	}
	if len(readTree(t, c.manifestPath(tombstoneFolder))) != 1 {
		t.Error("the addon that this image seeded was forgotten")
	}
}

func TestPrepareSurvivesADamagedRecord(t *testing.T) {
	for _, damaged := range []string{"", `{"format": 1, "files": [`} {
		c := newConfig(t)
		image{addons: map[string]string{"hello": "v1"}}.install(t, c)
		write(t, c.recordFile(), damaged)
		warnings, err := Prepare(*c)
		must(t, err)
		if r, err := c.loadRecord(); err != nil || len(r.Files) == 0 || len(warnings) != 1 {
			t.Errorf("after %q: record %v, error %v, warnings %s", damaged, r, err, warnings)
		}
	}
}

func TestPrepareImages(t *testing.T) {
	c := newConfig(t)
	c.Server = false
	path := func(name string) string { return filepath.Join(c.importDir(), name) }
	write(t, path("mine.tar"), "mine")
	cacheOf := func(names ...string) string {
		for i, name := range names {
			names[i] = fmt.Sprintf(`%q:{"size":1}`, path(name))
		}
		return "{" + strings.Join(names, ",") + "}"
	}
	start := func(cache string, archives ...string) {
		t.Helper()
		image{archives: archives, addons: map[string]string{"hello": "v1"}}.install(t, c)
		_, err := Prepare(*c)
		must(t, err)
		want := map[string]string{importCache: cache, "mine.tar": "mine"}
		for _, name := range archives {
			want[name] = name
		}
		if diff := cmp.Diff(want, readTree(t, c.importDir())); diff != "" {
			t.Errorf("import folder (-want +got):\n%s", diff)
		}
		// What k3s then leaves behind.
		write(t, path(importCache), cacheOf(append(archives, "mine.tar")...))
		for _, part := range storeParts {
			write(t, filepath.Join(c.DataDir, "agent/containerd", part), "")
		}
	}
	start("{}", "a.tar", "b.tar")
	start(cacheOf("a.tar", "b.tar"), "a.tar", "b.tar")
	start(cacheOf("b.tar"), "b.tar", "c.tar")
	must(t, os.RemoveAll(filepath.Join(c.DataDir, "agent/containerd")))
	start("{}", "b.tar")
	c.Settings["snapshotter"] = []string{"native"}
	start("{}", "b.tar")
	if files := readTree(t, filepath.Join(c.DataDir, "server")); len(files) > 0 {
		t.Errorf("an agent got %v", files)
	}
}

func TestPrepareCharts(t *testing.T) {
	c := newConfig(t)
	dir := filepath.Join(c.DataDir, "server/static/charts")
	write(t, filepath.Join(dir, "mine.tgz"), "mine.tgz")
	for _, step := range []struct {
		chart string
		hold  bool
		want  []string
	}{
		{"a.tgz", false, []string{"a.tgz", "mine.tgz"}},
		{"b.tgz", true, []string{"a.tgz", "b.tgz", "mine.tgz"}},
		{"b.tgz", false, []string{"b.tgz", "mine.tgz"}},
	} {
		image{charts: []string{step.chart}}.install(t, c)
		c.Hold = step.hold
		_, err := Prepare(*c)
		must(t, err)
		if got, _ := fileNames(dir); !cmp.Equal(got, step.want) {
			t.Errorf("got charts %v, want %v", got, step.want)
		}
	}
}

func TestFill(t *testing.T) {
	const template = "%{CLUSTER_DNS}% %{CLUSTER_DNS_LIST}% %{CLUSTER_DNS_IPFAMILYPOLICY}% %{CLUSTER_DOMAIN}% " +
		"%{DEFAULT_LOCAL_STORAGE_PATH}% %{SYSTEM_DEFAULT_REGISTRY}%x %{PREFERRED_ADDRESS_TYPES}% %{KUBERNETES_API}%"
	type settings = map[string][]string
	for want, given := range map[string]settings{
		"10.43.0.10 [10.43.0.10] SingleStack cluster.local /data/storage x InternalIP,ExternalIP,Hostname %{KUBERNETES_API}%": nil,
		"10.9.0.10 [10.9.0.10,fd01::a] RequireDualStack":                                                                      {"service-cidr": {"10.9.3.4/16,fd01::/112"}},
		"10.43.0.53 [10.43.0.53] SingleStack lan /srv":                                                                        {"cluster-dns": {"10.43.0.53"}, "cluster-domain": {"lan"}, "default-local-storage-path": {"/srv"}},
		"fd00:43::a [fd00:43::a]":                {"node-ip": {"fd02::1"}},
		" r.example/x ExternalIP,InternalIP":     {"system-default-registry": {"r.example"}, "flannel-external-ip": {"true"}},
		"holds a quote":                          {"default-local-storage-path": {`/a"b`}},
		`cluster-dns "dns" is not an IP address`: {"cluster-dns": {"dns"}},
	} {
		got, err := Config{DataDir: "/data", Settings: given}.fill([]byte(template))
		if err != nil {
			got = []byte(err.Error())
		}
		if !strings.Contains(string(got), want) {
			t.Errorf("with %v: got %q, want %q in it", given, got, want)
		}
	}
}

func TestParseImageTable(t *testing.T) {
	got := parseImageTable("REF TYPE DIGEST SIZE PLATFORMS LABELS \nr/a:1 oci sha256:1 1.0 MiB linux/amd64 a=b,kiln.pinned=pinned \nr/b:1 oci sha256:2 2 B - - \n")
	if diff := cmp.Diff(map[string][]string{"r/a:1": {"a=b", kilnPin + pinned}, "r/b:1": {"-"}}, got); diff != "" {
		t.Error(diff)
	}
}
