//go:build linux

package boot

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"kiln/internal/gpt"
	"kiln/internal/layout"
	"kiln/internal/verity"
	"kiln/overlay/boot/kernel"
)

var (
	slotNames = map[string]string{layout.SlotAPartition: "A", layout.SlotBPartition: "B"}
	otherSlot = map[string]string{
		layout.SlotAPartition: layout.SlotBPartition,
		layout.SlotBPartition: layout.SlotAPartition,
	}
)

// disk is a block device as the init found it.
type disk struct {
	kernel.BlockDevice
	// table is nil if the disk has none.
	table *gpt.Table
	// slot is the name of the partition that holds the root to boot, or "".
	slot string
	// fault says why the disk cannot be booted, or is nil.
	fault error
}

func examine(b kernel.BlockDevice, r io.ReaderAt, root verity.Volume) *disk {
	d := &disk{BlockDevice: b}
	if d.table, d.fault = gpt.Read(r, b.Size); d.fault != nil {
		return d
	}
	if d.table.Find(layout.BootPartition) == nil {
		d.fault = errors.New("not a node's disk")
		return d
	}
	if d.slot = layout.FindSlot(r, d.table, root); d.slot != "" {
		return d
	}
	d.fault = fmt.Errorf("no slot holds the root %.12s: it is another image, or damaged", root.RootHash)
	if d.table.DiskSize > b.Size {
		d.fault = fmt.Errorf("the disk is too small: it has %s, and what was written to it has %s",
			layout.FormatSize(b.Size), layout.FormatSize(d.table.DiskSize))
	}
	return d
}

// partition returns the device file of a partition, or "" if the disk has none of that name.
func (d *disk) partition(name string) string {
	if p := d.table.Find(name); p != nil {
		return d.PartitionPath(p.Number)
	}
	return ""
}

func (d *disk) hasPartitionID(id gpt.GUID) bool {
	if d.table == nil {
		return false
	}
	p := d.table.Find(layout.BootPartition)
	return p != nil && p.ID == id
}

// errAmbiguous is the one fault that waiting for more disks cannot mend.
var errAmbiguous = errors.New("cannot be told apart")

// choose returns the disk that the machine booted from. Loader is the GUID of the partition that
// the firmware started, or zero if the firmware does not say.
func choose(disks []*disk, loader gpt.GUID) (*disk, error) {
	var matches []*disk
	var names, faults []string
	for _, d := range disks {
		switch {
		case d.fault != nil:
			faults = append(faults, fmt.Sprintf("\n  %s: %v", d.Path(), d.fault))
		case loader != gpt.GUID{} && !d.hasPartitionID(loader):
			faults = append(faults, fmt.Sprintf("\n  %s: holds this image, but the firmware started another disk", d.Path()))
		default:
			matches, names = append(matches, d), append(names, d.Path())
		}
	}
	switch {
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) > 1:
		return nil, fmt.Errorf("the disks %s hold the same image and %w; detach all but one, and start again",
			strings.Join(names, " and "), errAmbiguous)
	case len(disks) == 0:
		return nil, errors.New("no disk has appeared; the board's earlyModules may lack the driver of this machine's disk")
	}
	return nil, fmt.Errorf("the boot disk is not among those that have appeared:%s", strings.Join(faults, ""))
}
