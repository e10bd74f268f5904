package flash

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"kiln/image/disk/format"
	"kiln/internal/gpt"
	"kiln/internal/layout"
	"kiln/internal/progress"
)

const (
	blockSize = layout.MiB
	// syncEvery keeps the progress shown close to what the disk has really taken.
	syncEvery = 32 * layout.MiB
)

// Image is what goes on a disk.
type Image struct {
	Data io.ReaderAt
	Size int64
	// MinDiskSize is the size of the smallest disk on which it can boot.
	MinDiskSize int64
}

// Target is a disk that is open, and that nothing else is using.
type Target struct {
	Path, Model string
	Size        int64
	// old is the disk's partition table, or nil.
	old *gpt.Table
	dev device
}

type device interface {
	gpt.Device
	io.Closer
	// forget drops what the host has cached, so that the next read is from the disk.
	forget() error
	// rescan has the host read the new partition table.
	rescan()
}

// Open opens a whole disk or a plain file. It refuses one that is in use. The caller must Close it.
func Open(path string) (*Target, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no %s; name a disk, or a file as large as one (truncate -s 8G FILE makes that)",
			path)
	} else if err != nil {
		return nil, err
	}
	f, model, err := openDevice(path, info)
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("cannot write to %s: permission denied; run this with sudo", path)
	} else if err != nil {
		return nil, err
	}
	t := &Target{Path: path, Model: model, dev: hostDevice{f}}
	if t.Size, err = f.Seek(0, io.SeekEnd); err == nil {
		t.old, err = gpt.Read(f, t.Size)
	}
	if err != nil && !errors.Is(err, gpt.ErrNoTable) {
		return nil, errors.Join(fmt.Errorf("cannot read %s: %w", path, err), f.Close())
	}
	return t, nil
}

// hostDevice is a device or file of this host.
type hostDevice struct{ *os.File }

const plainFile = "plain file"

// Close releases the disk.
func (t *Target) Close() error { return t.dev.Close() }

// HoldsState reports whether a node has booted from the disk, and so may have data on it.
func (t *Target) HoldsState() bool { return t.old != nil && layout.HoldsState(t.old) }

// Check refuses a disk that is too small or, unless wipe is set, holds a node's state.
func (t *Target) Check(image Image, wipe bool) error {
	if need := max(image.MinDiskSize, image.Size); t.Size < need {
		return fmt.Errorf("%s is too small: it has %s, and this image needs %s to boot",
			t.Path, layout.FormatSize(t.Size), layout.FormatSize(need))
	}
	if t.HoldsState() && !wipe {
		return fmt.Errorf("%s holds a node's state, with its cluster data and volumes; add --wipe to destroy that", t.Path)
	}
	return nil
}

// Write writes the image and reads it back. The partition table goes on last, so a disk that was
// pulled early, or that loses data, does not boot.
func (t *Target) Write(ctx context.Context, image Image, report *progress.Reporter) error {
	if err := t.write(ctx, image, report); err != nil {
		return fmt.Errorf("cannot flash %s: %w", t.Path, err)
	}
	t.dev.rescan()
	return nil
}

func (t *Target) write(ctx context.Context, image Image, report *progress.Reporter) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := t.clear(); err != nil {
		return err
	}
	if err := t.copy(ctx, image, blockSize, image.Size, report); err != nil {
		return err
	}
	return t.copy(ctx, image, 0, min(blockSize, image.Size), nil)
}

// copy writes a part of the image, and reads it back from the disk itself.
func (t *Target) copy(ctx context.Context, image Image, from, to int64, report *progress.Reporter) error {
	want, scratch := make([]byte, blockSize), make([]byte, blockSize)
	pass := func(verb string, do func(at int64, want, scratch []byte) error) error {
		step := report.Start(verb+" "+t.Path, to-from)
		defer step.End()
		for at := from; at < to; at += blockSize {
			if err := ctx.Err(); err != nil {
				return err
			}
			n := min(blockSize, to-at)
			if _, err := image.Data.ReadAt(want[:n], at); err != nil {
				return fmt.Errorf("cannot read the image: %w", err)
			}
			if err := do(at, want[:n], scratch[:n]); err != nil {
				return err
			}
			step.Add(n)
		}
		return errors.Join(t.dev.Sync(), t.dev.forget())
	}
	if err := pass("writing", t.put); err != nil {
		return err
	}
	return pass("verifying", t.compare)
}

// clear zeroes both partition tables and the start of each old partition, which hold the
// signatures by which an old file system, slot or RAID member would be recognised.
func (t *Target) clear() error {
	starts := []int64{0, t.Size - blockSize}
	if t.old != nil {
		starts = append(starts, t.old.DiskSize-blockSize)
		for _, p := range t.old.Partitions {
			starts = append(starts, p.Start)
		}
	}
	zeros, scratch := make([]byte, blockSize), make([]byte, blockSize)
	for _, at := range starts {
		if n := min(blockSize, t.Size-at); at >= 0 && n > 0 {
			if err := t.put(at, zeros[:n], scratch[:n]); err != nil {
				return err
			}
		}
	}
	return t.dev.Sync()
}

// put writes a block, but not zeros over zeros: half of an image is zeros, flash reads faster than
// it writes, and a plain file stays sparse.
func (t *Target) put(at int64, want, scratch []byte) error {
	if format.IsZero(want) {
		if _, err := t.dev.ReadAt(scratch, at); err == nil && format.IsZero(scratch) {
			return nil
		}
	}
	if _, err := t.dev.WriteAt(want, at); err != nil || at%syncEvery != 0 {
		return err
	}
	return t.dev.Sync()
}

func (t *Target) compare(at int64, want, scratch []byte) error {
	if _, err := t.dev.ReadAt(scratch, at); err != nil {
		return err
	}
	if !bytes.Equal(want, scratch) {
		return fmt.Errorf("it reads back other bytes than were written, at %s; the disk or its reader is faulty",
			layout.FormatSize(at))
	}
	return nil
}
