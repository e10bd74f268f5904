package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	goerofs "github.com/erofs/go-erofs"

	"kiln/image/root/rootfs"
	"kiln/image/root/tree"
	"kiln/internal/layout"
)

func TestOutsideToolsAcceptTheImage(t *testing.T) {
	in := newInput(t, "amd64")
	f, rootHash := writeImage(t, in)
	wantText(t, run(t, "sgdisk", "-v", "-p", f.Name()), "No problems found",
		"32768         1081343   512.0 MiB   EF00  kiln-boot", "0700  kiln-config")
	checkFAT(t, extract(t, f, layout.BootPartition))
	config := extract(t, f, layout.ConfigPartition)
	checkFAT(t, config)
	wantText(t, run(t, "mdir", "-i", config), "is KILN_CONFIG", "<DIR>     2026-03-04   5:06  config.d")

	image, err := Open(f.Name())
	must(t, err)
	defer image.Close()
	if image.RootHash != rootHash || image.Manifest.Name != "edge" || !layout.IsFresh(image.Table) {
		t.Errorf("Open gives %+v", image)
	}
	slot, unpacked := extract(t, f, layout.SlotAPartition), filepath.Join(t.TempDir(), "root")
	run(t, "veritysetup", "verify", fmt.Sprint("--hash-offset=", image.HashOffset()), slot, slot, rootHash)
	run(t, "fsck.erofs", "--extract="+unpacked, "--no-preserve", slot)
	for _, e := range in.Root.Under("/") {
		info, err := fs.Lstat(image.Root, e.Path[1:])
		must(t, err)
		stat := info.Sys().(*goerofs.Stat)
		if stat.Mode != e.Mode || int(stat.UID) != e.UID || int(stat.GID) != e.GID ||
			!info.ModTime().Equal(in.Manifest.Date) {
			t.Errorf("%s is %+v", e.Path, stat)
		}
		want, _ := e.Content.ReadAll()
		got, _ := os.ReadFile(unpacked + e.Path)
		if link, _ := os.Readlink(unpacked + e.Path); link != e.Link || string(got) != string(want) {
			t.Errorf("%s differs", e.Path)
		}
	}
}

func TestUKI(t *testing.T) {
	for arch, loader := range map[string]string{"amd64": "BOOTX64.EFI", "arm64": "BOOTAA64.EFI"} {
		in := newInput(t, arch)
		f, rootHash := writeImage(t, in)
		esp, entry := extract(t, f, layout.BootPartition), "kiln-"+rootHash[:16]+".efi"
		wantText(t, fatFile(t, esp, "/EFI/BOOT/"+loader), "loader")
		wantText(t, fatFile(t, esp, "/loader/loader.conf"), "default "+entry+"\n")
		uki := sections(t, fatFile(t, esp, "/EFI/Linux/"+entry))
		wantText(t, uki[".cmdline"], "kiln.roothash="+rootHash+" ", " console=ttyS0 a=board a=spec")
		wantText(t, uki[".osrel"], `PRETTY_NAME="edge 1.2.3"`)
		if kernel, _ := in.Kernel.ReadAll(); uki[".linux"] != string(kernel) {
			t.Error("the kernel differs")
		}
		if at := strings.Index(uki[".initrd"], "the microcode"); at%16 != 0 {
			t.Errorf("the microcode is at %d", at)
		}
		initrd := create(t)
		_, err := initrd.WriteString(uki[".initrd"])
		must(t, err)
		wantText(t, run(t, "cpio", "-i", "--to-stdout", "-F", initrd.Name(), "init", "kernel/x86/microcode/GenuineIntel.bin"),
			"the initthe microcode")
		wantText(t, run(t, "cpio", "-tv", "-F", initrd.Name()), "crw-------", "5,   1")
	}
}

func TestSameInputGivesSameBytes(t *testing.T) {
	first, _ := writeImage(t, newInput(t, "amd64"))
	second := create(t)
	_, err := second.WriteAt([]byte("left over"), layout.MiB)
	must(t, err)
	_, err = Write(t.Context(), second, newInput(t, "amd64"))
	must(t, err)
	run(t, "cmp", first.Name(), second.Name())
	var used int
	_, err = fmt.Sscan(run(t, "du", "-m", first.Name()), &used)
	if err != nil || used > 20 {
		t.Errorf("the image takes %d MiB (%v); it should be sparse", used, err)
	}
}

func TestBoardFiles(t *testing.T) {
	in := newInput(t, "arm64")
	in.Blobs = []rootfs.Blob{blob(32<<10, "first loader"), blob(8<<20, "second loader")}
	in.BootFiles = treeOf(t, file("/empty", nil), file("/.hidden", []byte("h")),
		file("/Größe.tar.gz", []byte("g")), file("/efi/extra", []byte("e")),
		file("/dtb/rk3399~1.dtb", []byte("short")), file("/thirteen.char", []byte("13")))
	for i := range 120 {
		must(t, in.BootFiles.Add(file(fmt.Sprintf("/dtb/rk3399-board-%d.dtb", i), noise(4090+i))))
	}
	f, _ := writeImage(t, in)
	esp, dir := extract(t, f, layout.BootPartition), t.TempDir()
	checkFAT(t, esp)
	run(t, "mcopy", "-s", "-i", esp, "::", dir)
	for _, e := range in.BootFiles.Under("/") {
		want, _ := e.Content.ReadAll()
		got, err := os.ReadFile(dir + strings.Replace(e.Path, "/efi", "/EFI", 1))
		if !e.Mode.IsDir() && (err != nil || string(got) != string(want)) {
			t.Errorf("%s differs: %v", e.Path, err)
		}
	}
	wantText(t, run(t, "dd", "if="+f.Name(), "skip=64", "count=1"), "first loader")
	wantText(t, run(t, "dd", "if="+f.Name(), "skip=16384", "count=1"), "second loader")
}

func TestRefusedInputs(t *testing.T) {
	short := create(t)
	for want, change := range map[string]func(*Input){
		"not an EFI program for amd64": func(in *Input) { in.Stub = tree.Bytes(efiProgram(t, "arm64")) },
		"cannot boot the kernel":       func(in *Input) { in.Kernel = tree.Bytes(noise(999)) },
		"cut short":                    func(in *Input) { in.Stub = tree.Bytes(efiProgram(t, "amd64")[:1100]) },
		"offset 8192":                  func(in *Input) { in.Blobs = []rootfs.Blob{blob(8192, "x")} },
		"before the first partition":   func(in *Input) { in.Blobs = []rootfs.Blob{blob(layout.BootStart-1, "xx")} },
		"overlap": func(in *Input) {
			in.Blobs = []rootfs.Blob{blob(1<<20, "xx"), blob(1<<20+1, "x")}
		},
		"control character":              func(in *Input) { in.Args = []string{"a\nb"} },
		"open quote":                     func(in *Input) { in.Args = []string{`a="b`} },
		"one of kiln's own":              func(in *Input) { in.Args = []string{"kiln.roothash=0"} },
		"shorten kernel.args":            func(in *Input) { in.Args = []string{strings.Repeat("a", 2000)} },
		"the same file on FAT":           func(in *Input) { in.BootFiles = treeOf(t, file("/a", nil), file("/A", nil)) },
		"FAT cannot hold the name":       func(in *Input) { in.BootFiles = treeOf(t, file("/a:b", nil)) },
		"the boot partition cannot hold": func(in *Input) { in.BootFiles = treeOf(t, tree.Symlink("/a", "b", "test")) },
		"/big does not fit": func(in *Input) {
			in.BootFiles = treeOf(t, tree.File("/big", 0o644, tree.Section(short.Name(), 0, layout.BootSize), "test"))
		},
		"package x ends early": func(in *Input) {
			must(t, in.Root.Add(tree.File("/cut", 0o644, tree.Section(short.Name(), 0, 10), "package x")))
		},
	} {
		in := newInput(t, "amd64")
		change(&in)
		_, err := Write(t.Context(), create(t), in)
		wantText(t, fmt.Sprint(err), want)
	}
}

func TestInterrupt(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	out := create(t)
	if _, err := Write(ctx, out, newInput(t, "amd64")); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a cancellation", err)
	}
}

func TestOpenRefusesOtherFiles(t *testing.T) {
	f, _ := writeImage(t, newInput(t, "amd64"))
	open := func(want string) {
		t.Helper()
		_, err := Open(f.Name())
		wantText(t, fmt.Sprint(err), f.Name(), want)
	}
	_, err := f.WriteAt([]byte("junk"), layout.SlotStart+1024)
	must(t, err)
	open("the root is damaged")
	must(t, f.Truncate(layout.SlotStart))
	open("the image is cut short")
	must(t, f.Truncate(100))
	open("not a raw kiln image")
}

func TestPutConfig(t *testing.T) {
	f, _ := writeImage(t, newInput(t, "amd64"))
	put := func(files map[string][]byte) error { return PutConfig(f, sizeOf(t, f), files) }
	must(t, put(map[string][]byte{
		"Config.yaml": []byte("old"), "config.d/10-a long name.yaml": noise(5000), "empty": nil,
	}))
	// As a user would, with another system's FAT code.
	run(t, "mcopy", "-i", fmt.Sprintf("%s@@%d", f.Name(), layout.ConfigStart), "disk_test.go", "::notes.txt")
	must(t, put(map[string][]byte{"config.yaml": []byte("new")}))
	wantText(t, fmt.Sprint(put(map[string][]byte{"big": make([]byte, layout.ConfigSize)})), "does not fit")

	config := extract(t, f, layout.ConfigPartition)
	checkFAT(t, config)
	const listing = "::/config.d/\n::/config.yaml\n::/empty\n::/notes.txt\n::/config.d/10-a long name.yaml\n"
	if got := run(t, "mdir", "-b", "-/", "-i", config); got != listing {
		t.Errorf("the partition holds\n%s\nwant\n%s", got, listing)
	}
	wantText(t, fatFile(t, config, "config.yaml"), "new")
	wantText(t, fatFile(t, config, "notes.txt"), "func TestPutConfig")
	if fatFile(t, config, "config.d/10-a long name.yaml") != string(noise(5000)) {
		t.Error("a file that was to stay has changed")
	}
}

func blob(offset int64, text string) rootfs.Blob {
	return rootfs.Blob{Offset: offset, Content: tree.Text(text)}
}
