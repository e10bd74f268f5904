//go:build linux

// Package blank partitions and formats the disks that a mount asks for, and only those that hold nothing.
package blank

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"kiln/internal/diag"
	"kiln/internal/gpt"
	"kiln/internal/layout"
	"kiln/overlay/config/plan"
)

// Disks are the block devices below Root.
type Disks struct {
	Root string
	// Run runs a program, with input as its standard input.
	Run func(ctx context.Context, input string, argv ...string) error
}

// Prepare makes the file system that a mount asks for, if there is none and its device is blank.
func (d Disks) Prepare(ctx context.Context, m plan.Mount) (formatted bool, err error) {
	device, setup := m.Device, m.Setup
	if _, err := os.Stat(d.Root + device); err != nil && setup.Device != "" {
		device = setup.Device
		if _, err := os.Stat(d.Root + device); err != nil && setup.Disk != "" {
			if err := d.partition(ctx, setup); err != nil {
				return false, err
			}
		}
	}
	switch blank, err := d.isBlank(device); {
	case err != nil:
		return false, err
	case !blank && device != m.Device:
		return false, fmt.Errorf("%s holds data, so it was not formatted, and nothing is labelled %s; label it, "+
			"or erase it", device, setup.Label)
	case !blank:
		return false, nil
	case !m.Format:
		return false, fmt.Errorf("%s is blank; add format: true to make a file system on it", device)
	}
	log.Printf("formatting the blank disk %s", diag.Printable(device))
	argv := []string{"mkfs." + cmp.Or(m.Type, "ext4")}
	if setup.Label != "" {
		argv = append(argv, "-L", setup.Label)
	}
	return true, d.Run(ctx, "", slices.Concat(argv, setup.Options, []string{device})...)
}

// partition gives a blank disk its partitions, and waits for the one to be formatted.
func (d Disks) partition(ctx context.Context, setup plan.Setup) error {
	if blank, err := d.isBlank(setup.Disk); err != nil {
		return err
	} else if !blank {
		return fmt.Errorf("%s holds data, so it was not partitioned, and there is no %s", setup.Disk, setup.Device)
	}
	log.Printf("partitioning the blank disk %s", diag.Printable(setup.Disk))
	if err := writeTable(d.Root+setup.Disk, setup.Layout); err != nil {
		return fmt.Errorf("cannot partition %s: %w", setup.Disk, err)
	}
	// udev has the kernel read a disk's table again when a writer closes it.
	return d.Run(ctx, "", "udevadm", "wait", "--timeout=30", setup.Device)
}

func writeTable(path string, shares []int) error {
	disk, err := os.OpenFile(path, os.O_RDWR|unix.O_EXCL, 0)
	if err != nil {
		return err
	}
	defer disk.Close()
	if sector, err := unix.IoctlGetInt(int(disk.Fd()), unix.BLKSSZGET); err == nil && sector != gpt.SectorSize {
		return fmt.Errorf("its sectors have %d bytes; remove disk_setup, and format the whole disk", sector)
	}
	size, err := disk.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	const mib = layout.MiB
	table := &gpt.Table{ID: gpt.RandomGUID(), DiskSize: size}
	start, end := mib, (size-gpt.TailSize)/mib*mib
	for i, share := range shares {
		length := size / mib * int64(share) / 100 * mib
		if i == len(shares)-1 {
			length = end - start
		}
		table.Add(gpt.Partition{Type: gpt.TypeLinux, ID: gpt.RandomGUID(), Start: start, Size: length})
		start += length
	}
	return gpt.Write(disk, table)
}

func (d Disks) isBlank(device string) (bool, error) {
	disk, err := os.Open(d.Root + device)
	if errors.Is(err, os.ErrNotExist) {
		return false, fmt.Errorf("there is no %s yet", device)
	} else if err != nil {
		return false, err
	}
	defer disk.Close()
	size, err := disk.Seek(0, io.SeekEnd)
	if err != nil {
		return false, err
	}
	return layout.IsBlank(disk, size)
}
