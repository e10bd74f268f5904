//go:build e2e

package rootfs

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"kiln/boards"
	"kiln/image/input/cache"
	"kiln/image/input/debian"
	"kiln/image/input/fetch"
	"kiln/image/root/kmod"
	"kiln/image/root/tree"
	"kiln/image/root/units"
	"kiln/image/spec"
	"kiln/image/spec/lock"
)

var archive = sync.OnceValues(func() (*debian.Archive, error) {
	c, err := cache.Open("")
	return &debian.Archive{Fetch: &fetch.Client{Cache: c}, Cache: c, Lock: lock.New("")}, err
})

// fromDebian assembles a root from the mirror's packages.
func fromDebian(t *testing.T, boardName string, s spec.Spec) *Result {
	t.Helper()
	a, err := archive()
	must(t, err)
	board, err := boards.Load(boardName)
	must(t, err)
	packages, err := a.Install(t.Context(), Request(&s, board))
	must(t, err)
	r, err := Assemble(t.Context(), Input{Spec: &s, Board: board, Packages: packages, Cache: a.Cache})
	must(t, err)
	return r
}

func TestEveryBoardAssembles(t *testing.T) {
	for _, name := range boards.Names() {
		t.Run(name, func(t *testing.T) {
			r := fromDebian(t, name, spec.Spec{})
			root, early := sizeOf(r.Root.Under("/")), sizeOf(r.Initramfs.Under("/"))
			t.Logf("kernel %s, root %d MiB, initramfs %d MiB", r.KernelRelease, root>>20, early>>20)
			// kiln-node takes the rest of 150 MiB.
			if name == "vm-amd64" && root > 140<<20 {
				t.Errorf("the root has %d MiB, want at most 140", root>>20)
			}
			for _, p := range r.Packages {
				if !strings.HasPrefix(p.Name, "linux-") && !has(r.Root, "/usr/share/doc/"+p.Name+"/copyright") {
					t.Errorf("package %s has no licence", p.Name)
				}
			}
		})
	}
}

func TestIndexesAgreeWithDepmod(t *testing.T) {
	r := fromDebian(t, "vm-amd64", spec.Spec{})
	ours, theirs := extract(t, r.Root, modulesDir), extract(t, r.Root, modulesDir)
	run(t, "depmod", "-b", theirs+"/usr", r.KernelRelease)
	view := func(root string) []string {
		lines := strings.Split(run(t, "modprobe", "-C", os.DevNull, "-d", root+"/usr", "-S", r.KernelRelease, "-c"), "\n")
		for _, index := range []string{"modules.dep", "modules.devname"} {
			text, err := os.ReadFile(filepath.Join(root, modulesDir, r.KernelRelease, index))
			must(t, err)
			for line := range strings.Lines(string(text)) {
				lines = append(lines, strings.Join(sortedSet(strings.Fields(line)), " "))
			}
		}
		return sortedSet(slices.DeleteFunc(lines, func(l string) bool { return strings.HasPrefix(l, "#") }))
	}
	got := view(ours)
	if diff := cmp.Diff(view(theirs), got); diff != "" || len(got) < 5000 {
		t.Errorf("%d lines; (-depmod +kiln):\n%.4000s", len(got), diff)
	}
}

func TestInitramfsHoldsTheDriversThatDeviceTreesName(t *testing.T) {
	for _, board := range boards.All() {
		if len(board.DeviceTrees) == 0 {
			continue
		}
		t.Run(board.Name, func(t *testing.T) {
			r := fromDebian(t, board.Name, spec.Spec{})
			root := extract(t, r.Root, modulesDir)
			loadable, early := moduleNames(r.Root), moduleNames(r.Initramfs)
			for _, e := range r.BootFiles.Under("/") {
				if path.Ext(e.Path) != ".dtb" {
					continue
				}
				blob, err := e.Content.ReadAll()
				must(t, err)
				var drivers []string
				for _, n := range storageNodes(parseDeviceTree(blob)) {
					// modprobe fails for a node whose driver is built in with no alias.
					out, _ := exec.Command("modprobe", "-C", os.DevNull, "-d", root+"/usr", "-S", r.KernelRelease, "-R",
						n.modalias()).Output()
					for _, driver := range strings.Fields(string(out)) {
						drivers = append(drivers, driver)
						if slices.Contains(loadable, driver) && !slices.Contains(early, driver) {
							t.Errorf("%s: %s needs %s", e.Path, n.name, driver)
						}
					}
				}
				t.Logf("%s: %s", e.Path, sortedSet(drivers))
				if len(drivers) < 3 {
					t.Errorf("%s names no drivers for SD and USB", e.Path)
				}
			}
		})
	}
}

func moduleNames(in *tree.Tree) (found []string) {
	for _, e := range in.Under("/lib/modules") {
		found = append(found, kmod.Name(e.Path))
	}
	return found
}

func TestNoBoardConflictsWithAnotherTimeDaemon(t *testing.T) {
	a, err := archive()
	must(t, err)
	for _, name := range boards.Names() {
		board, err := boards.Load(name)
		must(t, err)
		choices := map[string][]string{"systemd-timesyncd": nil, "chrony": {"chrony", "open-iscsi", "nfs-common"}}
		for want, packages := range choices {
			pins, err := a.Resolve(t.Context(), Request(&spec.Spec{Packages: packages}, board))
			must(t, err)
			var daemons []string
			for _, pin := range pins {
				if strings.Contains(pin.Provides, "time-daemon") {
					daemons = append(daemons, pin.Name)
				}
			}
			if len(daemons) != 1 || daemons[0] != want {
				t.Errorf("%s with %q has the time daemons %q, want %s", name, packages, daemons, want)
			}
		}
	}
	root := fromDebian(t, "vm-amd64", spec.Spec{Packages: []string{"chrony"}}).Root
	wantPresence(t, root, map[string]bool{units.AdminDir + "/multi-user.target.wants/chrony.service": true})
}
