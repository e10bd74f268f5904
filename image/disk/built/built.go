// Package built opens the files that a build has written: raw images, compressed or not, and updates.
package built

import (
	"context"
	"errors"
	"fmt"
	"io"

	"kiln/image/disk"
	"kiln/image/disk/format"
	"kiln/internal/layout"
	"kiln/internal/progress"
)

// DefaultDiskSize is that of a VM's disk, unless the user or the image asks for another.
const DefaultDiskSize = 20 << 30

// Image is a built image, and the raw file that it is read from.
type Image struct {
	*disk.Image
	File   *format.RawFile
	report *progress.Reporter
}

// Open opens a raw image, which may be compressed. The caller must Close it.
func Open(ctx context.Context, path string, report *progress.Reporter) (*Image, error) {
	file, err := format.OpenRaw(ctx, path, report)
	if err != nil {
		return nil, err
	}
	image, err := disk.Read(file, file.Size)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), file.Close())
	}
	return &Image{image, file, report}, nil
}

// CheckRoot reads all of the root, and compares it with its hash.
func (i *Image) CheckRoot(ctx context.Context) error {
	defer i.report.Start("checking the root for "+i.Manifest.Board, 0).End()
	slot := i.Table.Find(layout.SlotAPartition)
	if err := i.Check(ctx, io.NewSectionReader(i.File, slot.Start, slot.Size)); err != nil {
		return fmt.Errorf("%w; copy or build it again", err)
	}
	return nil
}

// Close releases the file.
func (i *Image) Close() error { return i.File.Close() }
