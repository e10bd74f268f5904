package disk

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"kiln/image/disk/fat"
	"kiln/image/disk/uki"
	"kiln/image/input/decompress"
	"kiln/image/root/tree"
	"kiln/internal/layout"
)

// raspberryPiFiles lays out a boot partition for the Pi's firmware, which loads the kernel itself.
// All that belongs to one root lies in the folder dir, and config.txt names that folder.
func (in Input) raspberryPiFiles(boardFiles []fat.File, dir string, own layout.Cmdline) ([]fat.File, error) {
	cmdline, cmdlineErr := in.cmdline(own)
	initramfs, initramfsErr := uki.Initramfs(in.Initramfs)
	if err := cmp.Or(cmdlineErr, initramfsErr); err != nil {
		return nil, err
	}
	kernel, err := bareKernel(in.Kernel)
	if err != nil {
		return nil, fmt.Errorf("cannot boot the kernel on a Raspberry Pi: %w", err)
	}
	settings := "os_prefix=" + dir + "/\nkernel=kernel8.img\ninitramfs initramfs followkernel\n"
	config := oneFile("/"+layout.PiConfig, tree.Text(settings))
	var files []fat.File
	for _, f := range boardFiles {
		switch {
		case f.Path == config.Path:
			config.Parts = append(config.Parts, f.Parts...)
			continue
		case f.Path == "/overlays":
			// Without this file the firmware would look for overlays outside the folder.
			if _, ok := in.BootFiles.Lstat("/overlays/README"); !ok {
				files = append(files, oneFile(path.Join("/", dir, "overlays/README"), tree.Text("")))
			}
			continue
		case strings.HasPrefix(f.Path, "/overlays/"), path.Dir(f.Path) == "/" && path.Ext(f.Path) == ".dtb":
			f.Path = path.Join("/", dir, f.Path)
		}
		files = append(files, f)
	}
	return append(files, config,
		// This copy tells an upgrade which lines of config.txt are the user's.
		fat.File{Path: path.Join("/", dir, layout.PiConfig), Parts: config.Parts},
		oneFile(path.Join("/", dir, "kernel8.img"), kernel),
		oneFile(path.Join("/", dir, "initramfs"), initramfs),
		oneFile(path.Join("/", dir, layout.PiCmdline), tree.Text(cmdline+"\n")),
	), nil
}

// maxKernel is several times the size of any kernel.
const maxKernel = 200 << 20

// bareKernel returns an arm64 Image. Newer packages wrap it in a "zboot" program, which only UEFI can run.
func bareKernel(kernel tree.Content) (tree.Content, error) {
	data, err := kernel.ReadAll()
	if err != nil {
		return kernel, err
	}
	if len(data) >= 64 && string(data[4:8]) == "zimg" {
		if data, err = unwrapZboot(data); err != nil {
			return kernel, err
		}
		kernel = tree.Bytes(data)
	}
	if len(data) < 64 || string(data[56:60]) != "ARM\x64" {
		return kernel, errors.New("it is not an arm64 Image")
	}
	return kernel, nil
}

func unwrapZboot(data []byte) ([]byte, error) {
	start, size := binary.LittleEndian.Uint32(data[8:]), binary.LittleEndian.Uint32(data[12:])
	method := decompress.Detect(data[min(int(start), len(data)):])
	if method == decompress.None {
		name, _, _ := strings.Cut(string(data[24:56]), "\x00")
		return nil, fmt.Errorf("it is packed with %q, and kiln unpacks gzip and zstd", name)
	}
	r, err := method.Open(io.NewSectionReader(bytes.NewReader(data), int64(start), int64(size)))
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(io.LimitReader(r, maxKernel))
}
