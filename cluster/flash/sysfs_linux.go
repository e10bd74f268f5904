package flash

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"

	"kiln/internal/gpt"
)

// host reads Linux's view of its disks from /sys and /proc.
type host struct{ root fs.FS }

// attribute returns "" for a file that this kind of device does not have.
func (h host) attribute(elements ...string) string {
	data, _ := fs.ReadFile(h.root, path.Join(elements...))
	return strings.TrimSpace(string(data))
}

// examine returns the model of the block device with a number like "8:0", or why it must not be written.
func (h host) examine(number string) (model string, err error) {
	link, err := fs.ReadLink(h.root, "sys/dev/block/"+number)
	if err != nil {
		return "", errors.New("/sys does not list it, so kiln cannot tell whether it is in use")
	}
	dir := path.Join("sys/dev/block", link)
	switch sector := h.attribute(dir, "queue/logical_block_size"); {
	case h.attribute(dir, "partition") != "":
		return "", fmt.Errorf("it is a partition; name the whole disk, /dev/%s", path.Base(path.Dir(dir)))
	case h.attribute(dir, "ro") == "1":
		return "", errors.New("it is read-only; a card may have a lock switch")
	case sector != "" && sector != strconv.Itoa(gpt.SectorSize):
		return "", fmt.Errorf("it has sectors of %s bytes, and images are made for %d", sector, gpt.SectorSize)
	}
	if err := h.checkUnused(dir); err != nil {
		return "", err
	}
	model = cmp.Or(h.attribute(dir, "device/model"), h.attribute(dir, "device/name"))
	if vendor := h.attribute(dir, "device/vendor"); !strings.HasPrefix(vendor, "0x") {
		model = strings.TrimSpace(vendor + " " + model)
	}
	return cmp.Or(model, "unknown model"), nil
}

// systemMounts are the mount points that make a disk the host's own.
var systemMounts = []string{"/", "/boot", "/boot/efi", "/boot/firmware", "/efi", "/usr", "/var", "/home"}

// checkUnused looks at the disk in a folder of /sys, and at its partitions.
func (h host) checkUnused(disk string) error {
	table, readErr := fs.ReadFile(h.root, "proc/self/mountinfo")
	mounts, err := mountinfo.GetMountsFromReader(bytes.NewReader(table), nil)
	if err := cmp.Or(readErr, err); err != nil {
		return fmt.Errorf("kiln cannot tell whether it is mounted: %w", err)
	}
	parts := []string{disk}
	entries, err := fs.ReadDir(h.root, disk)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if e.IsDir() && h.attribute(disk, e.Name(), "partition") != "" {
			parts = append(parts, path.Join(disk, e.Name()))
		}
	}
	var busy error
	for _, dir := range parts {
		name, number := "/dev/"+path.Base(dir), h.attribute(dir, "dev")
		for _, m := range mounts {
			// Either may tell: the root may be called /dev/root, and btrfs makes up numbers.
			if m.Source != name && fmt.Sprintf("%d:%d", m.Major, m.Minor) != number {
				continue
			}
			if slices.Contains(systemMounts, m.Mountpoint) {
				return fmt.Errorf("it is this machine's system disk: %s is mounted on %s", name, m.Mountpoint)
			}
			busy = cmp.Or(busy, fmt.Errorf("%s is mounted on %s; unmount it first", name, m.Mountpoint))
		}
		if holders, _ := fs.ReadDir(h.root, path.Join(dir, "holders")); len(holders) > 0 {
			busy = cmp.Or(busy, fmt.Errorf("%s is part of /dev/%s (LVM, RAID or an encrypted volume), which is in use",
				name, holders[0].Name()))
		}
		if slices.Contains(strings.Fields(h.attribute("proc/swaps")), name) {
			busy = cmp.Or(busy, fmt.Errorf("%s is in use as swap", name))
		}
	}
	return busy
}
