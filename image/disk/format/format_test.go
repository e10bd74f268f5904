package format

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// sample has noise, text, whole pieces of zeros and a short last piece.
func sample() []byte {
	data := make([]byte, 3*packSize+3*512)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data[:200_000]) // never fails
	copy(data[1<<20+7:], strings.Repeat("the quick brown fox ", 20_000))
	copy(data[len(data)-3:], "end")
	return data
}

func source(data []byte) Source { return Source{Data: bytes.NewReader(data), Size: int64(len(data))} }

func sparse(out *os.File, in io.Reader, _ int64) error { return writeSparse(out, in) }

func write(t *testing.T, s Source, f Encoder) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "disk")
	if err := s.Write(t.Context(), f, path); err != nil {
		t.Fatal(err)
	}
	return path
}

func run(t *testing.T, name string, args ...string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(name, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %v: %v\n%.500s%s", name, args, err, out, &stderr)
	}
	return out
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestCompressedImages(t *testing.T) {
	data := sample()
	for tool, f := range map[string]Encoder{"zstd": Zstd, "xz": XZ} {
		t.Run(tool, func(t *testing.T) {
			path := write(t, source(data), f)
			if !bytes.Equal(run(t, tool, "-dc", path), data) {
				t.Errorf("%s gives other bytes", tool)
			}
			if tool == "xz" {
				// One stream, four blocks, and the size that flashing tools will show.
				totals := strings.Fields(strings.Split(string(run(t, "xz", "--robot", "--list", path)), "totals")[1])
				if totals[0] != "1" || totals[1] != "4" || totals[3] != strconv.Itoa(len(data)) {
					t.Errorf("xz lists %v", totals)
				}
			}
			defer func(n int) { packers = n }(packers)
			packers = 1
			if !bytes.Equal(read(t, path), read(t, write(t, source(data), f))) {
				t.Error("the bytes depend on the number of cores")
			}
			checkOpenRaw(t, path, data)
		})
	}
}

func checkOpenRaw(t *testing.T, path string, want []byte) {
	t.Helper()
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	raw, err := OpenRaw(t.Context(), path, nil)
	if err != nil {
		t.Fatal(err)
	}
	if raw.Size != int64(len(want)) || !bytes.Equal(read(t, raw.Name()), want) {
		t.Error("OpenRaw gives other bytes")
	}
	if err := errors.Join(raw.Close(), os.Truncate(path, 100_000)); err != nil {
		t.Fatal(err)
	}
	if _, err := OpenRaw(t.Context(), path, nil); err == nil || !strings.Contains(err.Error(), "damaged or cut short") {
		t.Errorf("half a file gives %v", err)
	}
	if left, _ := os.ReadDir(temp); len(left) > 0 {
		t.Errorf("%v is left behind", left)
	}
}

func TestQcow2(t *testing.T) {
	raw := write(t, source(sample()), sparse)
	f, err := os.OpenFile(raw, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	const size = 513 << 20 // needs a second L2 table
	if _, err := f.WriteAt([]byte("tail"), size-4); err != nil {
		t.Fatal(err)
	}
	path := write(t, Source{Data: f, Size: size, DiskSize: 8 << 30}, Qcow2)
	run(t, "qemu-img", "check", path)
	run(t, "qemu-img", "compare", "-f", "raw", "-F", "qcow2", raw, path)
	info := run(t, "qemu-img", "info", path)
	if !bytes.Contains(info, []byte("virtual size: 8 GiB")) || len(read(t, path)) > 2<<20 {
		t.Errorf("the file is of the wrong size:\n%s", info)
	}
	run(t, "qemu-io", "-c", "write 7G 1M", path)
	run(t, "qemu-img", "check", path)
	if _, err := OpenRaw(t.Context(), path, nil); err == nil || !strings.Contains(err.Error(), "is a qcow2 file") {
		t.Errorf("OpenRaw gives %v", err)
	}
}

// recorder keeps each write.
type recorder struct{ writes [][]byte }

func (w *recorder) WriteAt(p []byte, _ int64) (int, error) {
	w.writes = append(w.writes, p)
	return len(p), nil
}

func TestQcow2CountsCoverThemselves(t *testing.T) {
	for used := int64(countsPerCluster - 4); used <= countsPerCluster+1; used++ {
		out := &recorder{}
		w := &qcow2Writer{out: out, end: used * clusterSize}
		w.addCounts()
		if counted := int64(bytes.Count(out.writes[0], []byte{1})); counted != w.end/clusterSize {
			t.Errorf("after %d clusters, %d of %d are counted", used, counted, w.end/clusterSize)
		}
	}
}

func TestFailureKeepsTheLastFile(t *testing.T) {
	path := write(t, source([]byte("last good")), sparse)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for name, f := range map[string]Encoder{"zstd": Zstd, "xz": XZ, "qcow2": Qcow2, "vmdk": VMDK, "vhdx": VHDX} {
		if err := source(sample()).Write(cancelled, f, path); !errors.Is(err, context.Canceled) {
			t.Errorf("%s gives %v", name, err)
		}
	}
	err := WriteFile(path, func(f *os.File) error {
		return fmt.Errorf("cannot copy x: %w", &os.PathError{Op: "write", Path: f.Name(), Err: syscall.ENOSPC})
	})
	want := "cannot write " + path + ": no space left on device; free some room or choose another folder"
	if err == nil || err.Error() != want {
		t.Errorf("a full disk gives %v", err)
	}
	if files, _ := os.ReadDir(filepath.Dir(path)); len(files) != 1 || string(read(t, path)) != "last good" {
		t.Errorf("the folder holds %v", files)
	}
}

func TestSumOfASparseFile(t *testing.T) {
	t.Chdir(t.TempDir())
	sums := Sums{}
	err := WriteFile("a.img", func(out *os.File) error {
		for _, offset := range []int64{1<<20 - 1, 2 << 20, 3<<20 + 5} {
			if _, err := out.WriteAt([]byte("data"), offset); err != nil {
				return err
			}
		}
		return errors.Join(out.Truncate(5<<20+1), sums.AddWhileSyncing(t.Context(), "a.img", out))
	})
	if err != nil {
		t.Fatal(err)
	}
	if want := string(run(t, "sha256sum", "a.img")[:64]); sums["a.img"] != want {
		t.Errorf("got %s, want %s", sums["a.img"], want)
	}
}
