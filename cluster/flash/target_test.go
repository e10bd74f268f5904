package flash

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kiln/image/disk/format"
	"kiln/internal/gpt"
	"kiln/internal/layout"
)

const (
	diskSize = 16 * layout.MiB
	stateAt  = 10 * layout.MiB
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Fatalf("the error is %v, want %q", err, part)
	}
}

// sample returns an image with a table, noise, zeros and a short last block.
func sample(t *testing.T) (Image, []byte) {
	data := make([]byte, 5*layout.MiB+512)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data[:2*layout.MiB]) // never fails
	f, err := os.CreateTemp(t.TempDir(), "")
	check(t, err)
	defer f.Close()
	_, err = f.Write(data)
	check(t, errors.Join(err, gpt.Write(f, &gpt.Table{DiskSize: int64(len(data))})))
	data, err = os.ReadFile(f.Name())
	check(t, err)
	return Image{bytes.NewReader(data), int64(len(data)), diskSize}, data
}

func blankDisk(t *testing.T, size int64) string {
	path := filepath.Join(t.TempDir(), "disk")
	check(t, errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, size)))
	return path
}

func usedDisk(t *testing.T) string {
	path := blankDisk(t, 0)
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	check(t, err)
	defer f.Close()
	_, err = f.Write(bytes.Repeat([]byte{0xee}, int(diskSize)))
	table := &gpt.Table{DiskSize: diskSize}
	table.Add(gpt.Partition{Name: layout.StatePartition, Type: gpt.TypeLinux, Start: stateAt, Size: 4 * layout.MiB})
	check(t, errors.Join(err, gpt.Write(f, table)))
	return path
}

func open(t *testing.T, path string) *Target {
	t.Helper()
	target, err := Open(path)
	check(t, err)
	t.Cleanup(func() { check(t, target.Close()) })
	return target
}

func TestAUsedDiskIsWipedOnlyWhenAsked(t *testing.T) {
	image, data := sample(t)
	target := open(t, usedDisk(t))
	wantError(t, target.Check(image, false), "add --wipe")
	check(t, target.Check(image, true))
	check(t, target.Write(t.Context(), image, nil))
	got, err := os.ReadFile(target.Path)
	check(t, err)
	if int64(len(got)) != diskSize || !bytes.HasPrefix(got, data) {
		t.Error("the disk does not start with the image")
	}
	if !format.IsZero(got[stateAt:stateAt+layout.MiB]) || !format.IsZero(got[diskSize-gpt.TailSize:]) {
		t.Error("the old state's superblock or the old backup table is left")
	}
}

func TestRefusals(t *testing.T) {
	image, _ := sample(t)
	for _, size := range []int64{0, diskSize - 1} {
		wantError(t, open(t, blankDisk(t, size)).Check(image, true), "is too small")
	}
	_, err := Open(filepath.Join(t.TempDir(), "sdx"))
	wantError(t, err, "there is no ")
	if _, err := Open(t.TempDir()); err == nil {
		t.Error("a folder was opened")
	}
}

// faulty passes each write through a function, which may drop it.
type faulty struct {
	device
	keep func(at int64) bool
}

func (f faulty) WriteAt(data []byte, at int64) (int, error) {
	if !f.keep(at) {
		return len(data), nil
	}
	return f.device.WriteAt(data, at)
}

func TestAFailedFlashLeavesNoTable(t *testing.T) {
	image, _ := sample(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for _, test := range []struct {
		keep func(int64) bool
		want string
	}{
		{func(at int64) bool { return at != 3*layout.MiB }, "reads back other bytes than were written, at 3 MiB"},
		{func(int64) bool { cancel(); return true }, "context canceled"},
	} {
		target := open(t, usedDisk(t))
		target.dev = faulty{target.dev, test.keep}
		wantError(t, target.Write(ctx, image, nil), test.want)
		if _, err := gpt.Read(target.dev, diskSize); !errors.Is(err, gpt.ErrNoTable) {
			t.Errorf("after %q the table gives %v", test.want, err)
		}
	}
}

func TestPatchedReadsAsIfWritten(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	base, want := make([]byte, 100), make([]byte, 100)
	patched := &Patched{Base: bytes.NewReader(base)}
	for i := range byte(200) {
		at, data := random.IntN(80), bytes.Repeat([]byte{i}, random.IntN(20))
		copy(want[at:], data)
		_, err := patched.WriteAt(data, int64(at))
		check(t, err)
		at = random.IntN(80)
		_, err = patched.ReadAt(data, int64(at))
		if err != nil || !bytes.Equal(data, want[at:at+len(data)]) || !format.IsZero(base) {
			t.Fatalf("read %d gives %v, %v", i, data, err)
		}
	}
}
