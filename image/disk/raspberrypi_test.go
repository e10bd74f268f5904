package disk

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"testing"

	"github.com/klauspost/compress/zstd"

	"kiln/boards"
	"kiln/image/root/tree"
	"kiln/internal/layout"
)

func TestRaspberryPi(t *testing.T) {
	in := newInput(t, "arm64")
	in.Board.Family = boards.FamilyRaspberryPi
	in.BootFiles = treeOf(t, file("/config.txt", []byte("arm_64bit=1\n")), file("/start4.elf", []byte("firmware")),
		file("/bcm2711-rpi-4-b.dtb", []byte("tree")), file("/overlays/a.dtbo", []byte("overlay")))
	f, rootHash := writeImage(t, in)
	esp, dir := extract(t, f, layout.BootPartition), "kiln-"+rootHash[:16]+"/"
	checkFAT(t, esp)
	for name, want := range map[string]string{
		"config.txt": "os_prefix=" + dir + "\nkernel=kernel8.img\n" +
			"initramfs initramfs followkernel\narm_64bit=1\n",
		"start4.elf":                "firmware",
		dir + "bcm2711-rpi-4-b.dtb": "tree",
		dir + "overlays/a.dtbo":     "overlay",
		dir + "overlays/README":     "",
		dir + "kernel8.img":         "ARM\x64",
		dir + "initramfs":           "the init",
		dir + "cmdline.txt":         "kiln.roothash=" + rootHash,
	} {
		wantText(t, fatFile(t, esp, name), want)
	}
	wantText(t, fmt.Sprint(WriteInstaller(t.Context(), create(t), in, f, sizeOf(t, f))), "flash its raw image")
}

func TestBareKernel(t *testing.T) {
	image := efiProgram(t, "arm64")
	var gzipped bytes.Buffer
	w := gzip.NewWriter(&gzipped)
	_, err := w.Write(image)
	must(t, err)
	must(t, w.Close())
	z, err := zstd.NewWriter(nil)
	must(t, err)
	for method, packed := range map[string][]byte{"gzip": gzipped.Bytes(), "zstd": z.EncodeAll(image, nil), "lzo": {1}} {
		head := make([]byte, 100)
		copy(head, le.AppendUint32(le.AppendUint32([]byte("MZ\x00\x00zimg"), 100), uint32(len(packed))))
		copy(head[24:], method)
		kernel, err := bareKernel(tree.Bytes(append(append(head, packed...), "size"...)))
		if method == "lzo" {
			wantText(t, fmt.Sprint(err), `packed with "lzo"`)
		} else if got, _ := kernel.ReadAll(); err != nil || !bytes.Equal(got, image) {
			t.Errorf("%s: the kernel differs: %v", method, err)
		}
	}
}
