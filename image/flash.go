package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"kiln/cluster/flash"
	"kiln/image/disk"
	"kiln/internal/layout"
	"kiln/internal/progress"
)

// FlashOptions say what to write where.
type FlashOptions struct {
	// Image is a raw image or an installer, which may be compressed with zstd or xz.
	Image string
	// Device is a whole disk, or a plain file that stands for one.
	Device string
	// Config, if set, is a cloud-config to put on the config partition.
	Config string
	// Wipe allows a disk that holds a node's state.
	Wipe bool
	// Confirm, if set, is called after all checks and before the first write. Its error stops the work.
	Confirm func(FlashTarget) error
	// Progress receives progress and warnings.
	Progress io.Writer
}

// FlashTarget describes the disk that is about to be overwritten.
type FlashTarget struct {
	Model      string
	Size       int64
	HoldsState bool
}

// Flash writes an image to a disk and verifies it. It leaves the disk alone unless every check passes.
func Flash(ctx context.Context, o FlashOptions) error {
	if sameFile(o.Image, o.Device) {
		return fmt.Errorf("%s is the image itself; name the disk to write it to", o.Device)
	}
	report := progress.New(o.Progress)
	built, err := open(ctx, o.Image, report)
	if err != nil {
		return err
	}
	defer built.Close()
	source, err := flashSource(built, o, report)
	if err != nil {
		return err
	}
	if err := built.checkRoot(ctx, report); err != nil {
		return fmt.Errorf("%s: %w", o.Image, err)
	}
	target, err := flash.Open(o.Device)
	if err != nil {
		return err
	}
	err = target.Check(source, o.Wipe)
	if err == nil && o.Confirm != nil {
		err = o.Confirm(FlashTarget{target.Model, target.Size, target.HoldsState()})
	}
	if err == nil {
		err = target.Write(ctx, source, o.Progress)
	}
	return errors.Join(err, target.Close())
}

// flashSource checks the image and the config, and returns the one with the other in place.
func flashSource(built opened, o FlashOptions, report *progress.Reporter) (flash.Image, error) {
	raw := built.file
	if !layout.IsFresh(built.Table) {
		return flash.Image{}, fmt.Errorf("%s is a disk that has booted, and its copy would be the same node; flash an image from kiln build", o.Image)
	}
	if raw.Size < built.Table.DiskSize {
		return flash.Image{}, fmt.Errorf("%s is cut short: it has %d of %d bytes", o.Image, raw.Size, built.Table.DiskSize)
	}
	data := &flash.Patched{Base: raw}
	if o.Config != "" {
		config, translation, err := readConfig(o.Config, built.Image)
		if err != nil {
			return flash.Image{}, err
		}
		translation.CheckLogin(o.Config)
		if err := warnOrFail(translation.Diagnostics, report); err != nil {
			return flash.Image{}, err
		}
		if err := disk.PutConfig(data, raw.Size, map[string][]byte{"config.yaml": config}); err != nil {
			return flash.Image{}, err
		}
	}
	source := flash.Image{Data: data, Size: built.Table.DiskSize}
	// An installer makes no partitions on its own stick.
	if built.Table.Find(layout.InstallerPartition) == nil {
		source.MinDiskSize = built.MinDiskSize()
	}
	return source, nil
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}
