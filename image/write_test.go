package image

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"kiln/boards"
	"kiln/image/disk"
	"kiln/image/disk/inspect"
	"kiln/image/input/distribution"
	"kiln/image/root/rootfs"
	"kiln/image/root/tree"
	"kiln/image/spec"
	"kiln/internal/manifest"
)

// smallParts returns a builder and the least that makes a disk: a Pi's needs no EFI programs.
func smallParts(t *testing.T) (*builder, []*disk.Input) {
	m := &manifest.Manifest{Format: manifest.Format, Name: "edge", Version: "1.0.0", Board: "pi", Arch: "arm64"}
	board := &boards.Board{Name: m.Board, Arch: m.Arch, Family: boards.FamilyRaspberryPi}
	kernel := tree.Text(fmt.Sprintf("%56sARM\x64%64s", "", ""))
	root := &rootfs.Result{Root: tree.New(), Initramfs: tree.New(), BootFiles: tree.New(), Kernel: kernel}
	b := &builder{Input: distribution.Input{Spec: &spec.Spec{Name: m.Name}}}
	p := &disk.Input{Result: *root, Board: *board, Manifest: m}
	if err := b.finish(p, tree.OwnFile("/init", "init")); err != nil {
		t.Fatal(err)
	}
	return b, []*disk.Input{p}
}

func TestEachFormatIsWrittenUnderItsName(t *testing.T) {
	t.Chdir(t.TempDir())
	b, all := smallParts(t)
	write := func(names ...string) error {
		chosen, err := chooseFormats(names)
		if err == nil {
			_, err = b.writeAll(t.Context(), all, ".", chosen)
		}
		return err
	}
	judge := func(script string) {
		t.Helper()
		if out, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", script, err, out)
		}
	}
	if err := write("QCOW2", "update", "qcow2"); err != nil {
		t.Fatal(err)
	}
	judge(`test "$(ls -A | LC_ALL=C sort | xargs)" = "SHA256SUMS edge-pi.qcow2 edge-pi.spdx.json edge-pi.update"`)
	if err := write("raw", "raw.zst", "raw.xz", "vmdk", "vhdx"); err != nil {
		t.Fatal(err)
	}
	judge(`sha256sum --strict -c SHA256SUMS
		qemu-img compare -f raw -F qcow2 edge-pi.img edge-pi.qcow2
		qemu-img compare -f raw -F vmdk edge-pi.img edge-pi.vmdk
		qemu-img compare -f raw -F vhdx edge-pi.img edge-pi.vhdx
		zstd -dc edge-pi.img.zst | cmp - edge-pi.img
		xz -dc edge-pi.img.xz | cmp - edge-pi.img`)
	for _, file := range []string{"edge-pi.img", "edge-pi.update"} {
		if info, err := inspect.Read(t.Context(), file, nil); err != nil || info.Board != "pi" {
			t.Errorf("%s reads as %v, %v", file, info, err)
		}
	}
	for name, want := range map[string]string{"iso": "has no UEFI firmware", "qcow": `did you mean "qcow2"`} {
		if err := write(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", name, err, want)
		}
	}
}
