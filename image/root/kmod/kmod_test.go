package kmod

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"kiln/image/root/elftest"
	"kiln/image/root/tree"
)

const release = "6.12.0-test"

var lists = Lists{
	Order:          "kernel/z/second.ko\nkernel/a/first-one.ko\n",
	Builtin:        "kernel/fs/ext4/ext4.ko\nkernel/drivers/built-in.ko\n",
	BuiltinModinfo: "ext4.alias=fs-ext4\x00ext4.license=GPL\x00",
}

func sample() map[string][]byte {
	module := func(info, exports, uses string) []byte {
		return elftest.Module(strings.Split(info, ";"), strings.Fields(exports), strings.Fields(uses))
	}
	return map[string][]byte{
		"kernel/lib/core.ko":    module("depends=", "core_init core_exit", ""),
		"kernel/lib/mid-way.ko": module("depends=core", "mid", "core_init"),
		"kernel/a/first-one.ko": module("depends=core,mid-way;alias=pci:v01d*;alias=usb:v[0-2]-x*;softdep=pre: crc-x", "",
			"mid core_exit"),
		"kernel/z/second.ko":    module("alias=pci:v01d*;alias=pci:v0;alias=devname:net/tun;alias=char-major-10-200", "", ""),
		"kernel/crypto/fast.ko": module("alias=crc-x;alias=block-major-7-*", "", ""),
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readSet(t *testing.T, files map[string][]byte) *Set {
	t.Helper()
	var entries []tree.Entry
	for _, name := range slices.Sorted(maps.Keys(files)) {
		entries = append(entries, tree.File("/m/"+name, 0o644, tree.Bytes(files[name]), "test"))
	}
	modules, err := Read(t.Context(), "/m", entries)
	must(t, err)
	return NewSet(modules, lists)
}

func install(t *testing.T, sets ...map[string][]byte) (root string) {
	t.Helper()
	root = t.TempDir()
	for _, files := range append(sets, map[string][]byte{
		"modules.order": []byte(lists.Order), "modules.builtin": []byte(lists.Builtin),
		"modules.builtin.modinfo": []byte(lists.BuiltinModinfo),
	}) {
		for name, data := range files {
			file := filepath.Join(root, "lib/modules", release, name)
			must(t, os.MkdirAll(filepath.Dir(file), 0o755))
			must(t, os.WriteFile(file, data, 0o644))
		}
	}
	return root
}

// bothWays indexes modules with this package and with depmod.
func bothWays(t *testing.T, files map[string][]byte) (ours, theirs string) {
	t.Helper()
	set := readSet(t, files)
	ours, theirs = install(t, files, set.TextIndexes(), set.BinaryIndexes()), install(t, files)
	if out, err := exec.Command("depmod", "-C", os.DevNull, "-b", theirs, release).CombinedOutput(); err != nil {
		t.Fatalf("depmod: %v\n%s", err, out)
	}
	return ours, theirs
}

func modprobe(root string, args ...string) string {
	out, err := exec.Command("modprobe",
		append([]string{"-C", os.DevNull, "-d", root, "-S", release}, args...)...).CombinedOutput()
	return fmt.Sprint(strings.ReplaceAll(string(out), root, ""), err)
}

func TestModprobeAnswersAsItDoesAfterDepmod(t *testing.T) {
	ours, theirs := bothWays(t, sample())
	for query, want := range map[string]string{
		"first-one": "mid-way.ko", "first_one": "fast.ko", "pci:v01d99": "second.ko", "pci:v0": "second.ko",
		"usb:v1-xy":  "first-one.ko",
		"symbol:mid": "mid-way.ko", "ext4": "builtin", "built-in": "builtin", "fs-ext4": "builtin", "usb:v3-xy": "not found",
		"firs": "not found",
	} {
		got := modprobe(ours, "--show-depends", query)
		if diff := cmp.Diff(modprobe(theirs, "--show-depends", query), got); diff != "" || !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q in it (-depmod +kiln):\n%s", query, got, want, diff)
		}
	}
	if got := string(readSet(t, sample()).TextIndexes()["modules.devname"]); got != "second net/tun c10:200\n" {
		t.Errorf("modules.devname = %q", got)
	}
}

func TestRandomAliasesSurviveTheBinaryIndex(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	files := map[string][]byte{}
	for i := range 40 {
		var info []string
		for range 25 {
			alias := make([]byte, 1+random.IntN(7))
			for j := range alias {
				alias[j] = "ab-*:~"[random.IntN(6)]
			}
			info = append(info, "alias="+string(alias))
		}
		files[fmt.Sprintf("kernel/m%d.ko", i)] = elftest.Module(info, nil, nil)
	}
	ours, theirs := bothWays(t, files)
	dump := func(root string) []string {
		return slices.Compact(slices.Sorted(strings.Lines(modprobe(root, "-c"))))
	}
	if diff := cmp.Diff(dump(theirs), dump(ours)); diff != "" || len(dump(ours)) < 500 {
		t.Errorf("(-depmod +kiln):\n%s", diff)
	}
}

func TestSubsetFollowsHardAndSoftDependencies(t *testing.T) {
	var got []string
	for _, m := range readSet(t, sample()).Subset([]string{"first_one", "ext4"}).Modules() {
		got = append(got, m.Name)
	}
	if diff := cmp.Diff([]string{"first_one", "fast", "core", "mid_way"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestUpdatesReplaceTheKernelsOwn(t *testing.T) {
	files := sample()
	files["updates/core.ko"] = files["kernel/lib/core.ko"]
	got := string(readSet(t, files).TextIndexes()["modules.dep"])
	if !strings.Contains(got, "mid-way.ko: updates/core.ko\n") {
		t.Errorf("modules.dep:\n%s", got)
	}
}

func TestReadsPackedModules(t *testing.T) {
	for ext, tool := range map[string]string{".xz": "xz", ".zst": "zstd", ".gz": "gzip"} {
		pack := exec.Command(tool, "-c")
		pack.Stdin = bytes.NewReader(sample()["kernel/lib/mid-way.ko"])
		packed, err := pack.Output()
		must(t, err)
		name := "mid-way.ko" + ext
		want := []Module{{Name: "mid_way", Path: name, Depends: []string{"core"}, Symbols: []string{"mid"}}}
		if diff := cmp.Diff(want, readSet(t, map[string][]byte{name: packed}).Modules()); diff != "" {
			t.Error(diff)
		}
		_, err = Read(t.Context(), "", []tree.Entry{tree.File(name, 0o644, tree.Bytes(packed[:len(packed)/2]), "files")})
		if err == nil || !strings.Contains(err.Error(), name+" from files") {
			t.Errorf("half of %s: %v", name, err)
		}
	}
}
