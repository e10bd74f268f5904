// Package iso9660 encodes the parts of an ISO 9660 volume (ECMA-119) that has one flat folder.
//
// go-diskfs can write ISO images too, but it stamps them with the time and works from a folder on
// disk, where a config's secrets would lie about.
package iso9660

import (
	"encoding/binary"
	"slices"
	"strings"
	"time"
)

// Sizes and places, which count blocks.
const (
	BlockSize = 2048
	// DescriptorsAt is where the volume descriptors start. Terminator ends them.
	DescriptorsAt = 16
	// FolderBlocks is the size of what Folder returns.
	FolderBlocks = 3
)

// Terminator is the last volume descriptor.
const Terminator = "\xffCD001\x01"

// File is a run of bytes that starts at a block.
type File struct {
	Name        string
	Block, Size int64
}

// Volume is one view of an image's files.
type Volume struct {
	Label string
	// Joliet keeps the names as they are. Without it they are put in capitals.
	Joliet bool
	// Blocks is the size of the image, and FolderAt the place in it of what Folder returns.
	Blocks, FolderAt int64
	Date             time.Time
	// Files are in order of name, and their records must fit in one block.
	Files []File
}

// Descriptor returns the volume's descriptor, as in sections 8.4 and 8.5 of the standard.
func (v Volume) Descriptor() []byte {
	d := make([]byte, BlockSize)
	field := func(from, to int, s string) { copy(d[from:to], v.text(s+strings.Repeat(" ", to-from))) }
	copy(d, "\x01CD001\x01")
	if v.Joliet {
		d[0] = 2
		copy(d[88:], "%/E")
	}
	field(8, 40, "")
	field(40, 72, v.Label)
	copy(d[80:], both32(v.Blocks))
	copy(d[120:], slices.Concat(both16(1), both16(1), both16(BlockSize),
		both32(int64(len(v.pathTable(binary.BigEndian))))))
	binary.LittleEndian.PutUint32(d[140:], uint32(v.FolderAt))
	binary.BigEndian.PutUint32(d[148:], uint32(v.FolderAt+1))
	copy(d[156:], v.folderRecord(0))
	field(190, 813, "") // the publisher and other names
	made, never := v.Date.UTC().Format("20060102150405")+"00\x00", strings.Repeat("0", 16)+"\x00"
	copy(d[813:], made+made+never+never+"\x01")
	return d
}

// Folder returns the two path tables and the folder's records, a block each.
func (v Volume) Folder() []byte {
	records := slices.Concat(v.folderRecord(0), v.folderRecord(1))
	for _, f := range v.Files {
		name := f.Name
		if !v.Joliet {
			// Hyphens stay, against the standard, so that a reader without Joliet finds the same names.
			name = strings.ToUpper(name) + ";1"
		}
		records = append(records, v.record(v.text(name), f.Block, f.Size, 0)...)
	}
	data := make([]byte, FolderBlocks*BlockSize)
	for i, block := range [][]byte{v.pathTable(binary.LittleEndian), v.pathTable(binary.BigEndian), records} {
		copy(data[i*BlockSize:], block)
	}
	return data
}

func (v Volume) recordsAt() int64 { return v.FolderAt + 2 }

// text encodes ASCII, which Joliet holds as big-endian UCS-2.
func (v Volume) text(s string) []byte {
	if !v.Joliet {
		return []byte(s)
	}
	var wide []byte
	for _, c := range []byte(s) {
		wide = append(wide, 0, c)
	}
	return wide
}

func (v Volume) pathTable(order binary.AppendByteOrder) []byte {
	return append(order.AppendUint16(order.AppendUint32([]byte{1, 0}, uint32(v.recordsAt())), 1), 0, 0)
}

// folderRecord returns the record of "." for 0, and of ".." for 1.
func (v Volume) folderRecord(name byte) []byte {
	const isFolder = 2
	return v.record([]byte{name}, v.recordsAt(), BlockSize, isFolder)
}

func (v Volume) record(name []byte, block, size int64, flags byte) []byte {
	t := v.Date.UTC()
	when := []byte{
		byte(max(t.Year()-1900, 0)), byte(t.Month()), byte(t.Day()), byte(t.Hour()), byte(t.Minute()),
		byte(t.Second()), 0,
	}
	r := slices.Concat([]byte{0, 0}, both32(block), both32(size), when, []byte{flags, 0, 0}, both16(1),
		[]byte{byte(len(name))}, name)
	r = append(r, make([]byte, len(r)%2)...)
	r[0] = byte(len(r))
	return r
}

// both16 and both32 write a number once in each byte order.
func both16(n uint16) []byte {
	return binary.BigEndian.AppendUint16(binary.LittleEndian.AppendUint16(nil, n), n)
}

func both32(n int64) []byte {
	return binary.BigEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, uint32(n)), uint32(n))
}
