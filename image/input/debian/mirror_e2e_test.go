//go:build e2e

package debian

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"kiln/image/input/cache"
	"kiln/image/input/fetch"
	"kiln/image/root/tree"
	"kiln/image/spec/lock"
	"kiln/internal/progress"
)

func hostArchive(t *testing.T) *Archive {
	t.Helper()
	c, err := cache.Open("")
	if err != nil {
		t.Fatal(err)
	}
	a := &Archive{
		Fetch: &fetch.Client{Cache: c}, Cache: c, Lock: lock.New(filepath.Join(t.TempDir(), "kiln.lock")),
		Progress: progress.New(os.Stderr),
	}
	if base := a.mirror(stable).base; base == snapshot || base == mainArchive {
		t.Fatalf("this test needs a Debian mirror in apt's sources or %s", mirrorVariable)
	}
	return a
}

func TestRealPackagesFormOneTree(t *testing.T) {
	a := hostArchive(t)
	req := Request{
		Set: "root", Arch: "amd64",
		Packages: []string{
			"base-files", "bash", "coreutils", "systemd", "udev", "openssh-server", "sudo", "iptables",
			"linux-image-cloud-amd64",
		},
		Skip: []string{"initramfs-tools", "debconf"},
	}
	packages, err := a.Install(t.Context(), req)
	if err != nil {
		t.Fatal(err)
	}
	root := tree.New()
	for _, p := range packages {
		if err := root.Add(p.Entries...); err != nil {
			t.Error(err)
		}
	}
	if data, err := root.ReadFile("/usr/bin/bash"); err != nil || !slices.Equal(data[:4], []byte("\x7fELF")) {
		t.Errorf("bash is no program: %v", err)
	}
	pins := a.Lock.Debian("root")
	again, err := resolve(req, pins, nil)
	if diff := cmp.Diff(pins, again); err != nil || diff != "" {
		t.Errorf("the pins alone resolve otherwise: %v\n%s", err, diff)
	}
	t.Logf("%d packages, %d entries", len(packages), len(root.Under("/")))
}

// Every package of a stable release can be installed, so each refusal here is the resolver's fault.
func TestASampleOfTheArchiveResolves(t *testing.T) {
	ix, err := hostArchive(t).index(t.Context(), "amd64")
	if err != nil {
		t.Fatal(err)
	}
	for i, name := range slices.Sorted(maps.Keys(ix.byName)) {
		// Those for all architectures may need a package that this one lacks.
		if first := ix.byName[name][0]; i%40 != 0 || first.from.suite != stable || first.text.field("Architecture") == "all" {
			continue
		}
		req := Request{Arch: "amd64", Packages: []string{name}}
		pins, err := resolve(req, nil, ix)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if again, err := resolve(req, pins, nil); err != nil || !slices.Equal(pins, again) {
			t.Errorf("the pins of %s resolve otherwise: %v\n%s", name, err, cmp.Diff(pins, again))
		}
	}
}
