// Package gpt reads and writes GUID partition tables on disks with 512-byte sectors.
//
// A node rewrites its own table, so the order of the writes matters: wherever Write is cut short,
// Read finds the old table or the new one.
package gpt

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
)

const (
	// SectorSize is the size of a sector in bytes.
	SectorSize = 512
	// HeadSize is the room that the protective MBR and the primary table take at a disk's start.
	HeadSize = 2*SectorSize + arraySize
	// TailSize is the room that the backup table takes at a disk's end.
	TailSize = SectorSize + arraySize
	// BootCodeSize is the room for BIOS code at the start of the MBR. Write leaves it alone.
	BootCodeSize = 440

	maxEntries = 128
	entrySize  = 128
	arraySize  = maxEntries * entrySize
	headerSize = 92
	signature  = "EFI PART"
)

var le = binary.LittleEndian

// Table is a disk's partition table.
type Table struct {
	ID GUID
	// DiskSize is the size in bytes of the disk that the table was written for.
	DiskSize   int64
	Partitions []Partition
	// Degraded says that Read found one of the two copies damaged or out of date.
	Degraded bool
}

// Partition is one entry of a table. Start and Size are in bytes.
type Partition struct {
	Number      int
	Name        string
	Type, ID    GUID
	Start, Size int64
	Attributes  uint64
}

// End returns the offset of the first byte after the partition.
func (p Partition) End() int64 { return p.Start + p.Size }

// Section returns the partition's content on a disk.
func (p Partition) Section(disk io.ReaderAt) *io.SectionReader {
	return io.NewSectionReader(disk, p.Start, p.Size)
}

// Find returns the partition with a name, or nil.
func (t *Table) Find(name string) *Partition {
	for i := range t.Partitions {
		if t.Partitions[i].Name == name {
			return &t.Partitions[i]
		}
	}
	return nil
}

// Add adds a partition under the lowest free number.
func (t *Table) Add(p Partition) {
	p.Number = 1
	for slices.ContainsFunc(t.Partitions, func(q Partition) bool { return q.Number == p.Number }) {
		p.Number++
	}
	t.Partitions = append(t.Partitions, p)
	slices.SortFunc(t.Partitions, func(a, b Partition) int { return a.Number - b.Number })
}

// Check reports partitions that overlap or lie outside the disk.
func (t *Table) Check() error {
	for i, p := range t.Partitions {
		if p.Number < 1 || p.Number > maxEntries || p.Size <= 0 || p.Start < HeadSize || p.End() > t.DiskSize-TailSize {
			return fmt.Errorf("partition %d does not fit on the disk", p.Number)
		}
		for _, q := range t.Partitions[:i] {
			if p.Start < q.End() && q.Start < p.End() {
				return fmt.Errorf("partitions %d and %d overlap", q.Number, p.Number)
			}
		}
	}
	return nil
}
