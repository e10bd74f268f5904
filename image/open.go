package image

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

// opened is a built image, and the raw file that it is read from.
type opened struct {
	*disk.Image
	file *format.RawFile
}

// open opens a raw image, which may be compressed.
func open(ctx context.Context, path string, report *progress.Reporter) (opened, error) {
	file, err := format.OpenRaw(ctx, path, report)
	if err != nil {
		return opened{}, err
	}
	built, err := disk.Read(file, file.Size)
	if err != nil {
		return opened{}, errors.Join(fmt.Errorf("%s: %w", path, err), file.Close())
	}
	return opened{built, file}, nil
}

// checkRoot reads all of the root, and compares it with its hash.
func (o opened) checkRoot(ctx context.Context, report *progress.Reporter) error {
	defer report.Start("checking the root for "+o.Manifest.Board, 0).End()
	slot := o.Table.Find(layout.SlotAPartition)
	if err := o.Check(ctx, io.NewSectionReader(o.file, slot.Start, slot.Size)); err != nil {
		return fmt.Errorf("%w; copy or build it again", err)
	}
	return nil
}

func (o opened) Close() error { return o.file.Close() }
