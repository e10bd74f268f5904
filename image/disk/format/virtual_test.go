package format

import (
	"bytes"
	"compress/zlib"
	"io"
	"os"
	"strings"
	"testing"
)

func TestVMDKAndVHDX(t *testing.T) {
	for name, f := range map[string]Encoder{"vmdk": VMDK, "vhdx": VHDX} {
		t.Run(name, func(t *testing.T) {
			raw := write(t, source(sample()), sparse)
			s := source(sample())
			s.DiskSize = 20 << 30
			path := write(t, s, f)
			run(t, "qemu-img", "check", "-f", name, path)
			run(t, "qemu-img", "compare", "-f", "raw", "-F", name, raw, path)
			info := run(t, "qemu-img", "info", path)
			if !bytes.Contains(info, []byte("virtual size: 20 GiB")) || len(read(t, path)) > 8<<20 {
				t.Errorf("the file is of the wrong size:\n%s", info)
			}
			if !bytes.Equal(read(t, path), read(t, write(t, s, f))) {
				t.Error("a second file has other bytes")
			}
			if _, err := OpenRaw(t.Context(), path, nil); err == nil || !strings.Contains(err.Error(), "is a "+name+" file") {
				t.Errorf("OpenRaw gives %v", err)
			}
		})
	}
}

// Past 4 GiB, a VHDX's table has a bitmap's entry among those of the blocks.
func TestVHDXPastTheFirstBitmap(t *testing.T) {
	const size = 4<<30 + 512
	raw := write(t, source(nil), sparse)
	f, err := os.OpenFile(raw, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if _, err := f.WriteAt([]byte("tail"), size-4); err != nil {
		t.Fatal(err)
	}
	path := write(t, Source{Data: tailOnly{size - 512, f}, Size: size, DiskSize: 8 << 30}, VHDX)
	run(t, "qemu-io", "-f", "vhdx", "-c", "read -P 0x6c 4294967807 1", "-c", "read -P 0 4095M 1M", path)
	run(t, "qemu-io", "-f", "vhdx", "-c", "write -P 7 7G 1M", "-c", "read -P 7 7G 1M", path)
	run(t, "qemu-img", "check", path)
}

// tailOnly spares the kernel the reading of a long hole.
type tailOnly struct {
	start int64
	file  io.ReaderAt
}

func (r tailOnly) ReadAt(p []byte, at int64) (int, error) {
	if at+int64(len(p)) > r.start {
		return r.file.ReadAt(p, at)
	}
	clear(p)
	return len(p), nil
}

// qemu-img follows the tables. An import by VMware reads the markers, from first to last.
func TestVMDKReadsAsAStream(t *testing.T) {
	want := append(make([]byte, 65<<20), sample()[:2<<20]...) // an empty table lies between two others
	copy(want, "first")
	path := write(t, source(want), VMDK)
	run(t, "qemu-img", "compare", "-f", "raw", "-F", "vmdk", write(t, source(want), sparse), path)
	file, got := read(t, path), make([]byte, len(want))
	if !bytes.Contains(run(t, "qemu-img", "info", path), []byte("streamOptimized")) || le.Uint32(file[4:]) != 3 {
		t.Error("ESXi takes only version 3 of the stream-optimized kind")
	}
	var markers []byte
	for rest := file[le.Uint64(file[64:])*512:]; len(rest) > 0; {
		sectors, size := le.Uint64(rest), int64(le.Uint32(rest[8:]))
		if size == 0 {
			markers, rest = append(markers, rest[12]), rest[(1+sectors)*512:]
			continue
		}
		grain, err := zlib.NewReader(bytes.NewReader(rest[12 : 12+size]))
		if err == nil {
			_, err = io.ReadFull(grain, got[sectors*512:][:grainSize])
		}
		if err != nil {
			t.Fatal(err)
		}
		rest = rest[divideUp(12+size, 512)*512:]
	}
	if !bytes.Equal(got, want) || !bytes.Equal(markers, []byte{1, 1, 2, 3, 0}) {
		t.Errorf("the stream gives other bytes, or the wrong markers: %v", markers)
	}
}
