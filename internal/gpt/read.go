package gpt

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"unicode/utf16"
)

// go-diskfs's reader is not used: it does not tell when the backup is out of date, and it allocates
// whatever size a header claims.

// ErrNoTable says that a disk has no table that is whole.
var ErrNoTable = errors.New("no valid GUID partition table")

type header struct {
	Signature                 [8]byte
	Revision, Size, CRC, _    uint32
	Self, Other, First, Last  int64
	ID                        GUID
	Array                     int64
	Entries, EntrySize, Check uint32
}

type entry struct {
	Type, ID    GUID
	First, Last int64
	Attributes  uint64
	Name        [36]uint16
}

// Read returns the primary table of a disk of the given size or, if that is damaged, the backup in
// its last sector. A whole primary always wins: the backup may be left from before a disk was flashed.
func Read(r io.ReaderAt, size int64) (*Table, error) {
	t, err := readCopy(r, 1)
	if err != nil {
		backup, backupErr := readCopy(r, size/SectorSize-1)
		if backupErr != nil {
			return nil, err
		}
		backup.Degraded = true
		return backup, nil
	}
	backup, err := readCopy(r, t.DiskSize/SectorSize-1)
	t.Degraded = err != nil || backup.ID != t.ID || !slices.Equal(backup.Partitions, t.Partitions)
	return t, nil
}

func readCopy(r io.ReaderAt, sector int64) (*Table, error) {
	raw, err := readSectors(r, sector, SectorSize)
	if err != nil {
		return nil, err
	}
	var h header
	if _, err := binary.Decode(raw, le, &h); err != nil {
		return nil, err
	}
	le.PutUint32(raw[16:], 0)
	whole := string(h.Signature[:]) == signature && h.Size >= headerSize && h.Size <= SectorSize &&
		h.CRC == crc32.ChecksumIEEE(raw[:h.Size])
	if !whole || h.Self != sector || !isSector(h.Other) || h.EntrySize != entrySize || h.Entries > maxEntries {
		return nil, ErrNoTable
	}
	array, err := readSectors(r, h.Array, arraySize)
	if err != nil {
		return nil, err
	}
	if h.Check != crc32.ChecksumIEEE(array[:h.Entries*entrySize]) {
		return nil, ErrNoTable
	}
	entries := make([]entry, h.Entries)
	if _, err := binary.Decode(array, le, entries); err != nil {
		return nil, err
	}
	t := &Table{ID: h.ID, DiskSize: (max(h.Self, h.Other) + 1) * SectorSize}
	for i, e := range entries {
		if e.Type == (GUID{}) {
			continue
		}
		if !isSector(e.First) || !isSector(e.Last) || e.Last < e.First {
			return nil, ErrNoTable
		}
		name, _, _ := strings.Cut(string(utf16.Decode(e.Name[:])), "\x00")
		t.Partitions = append(t.Partitions, Partition{Number: i + 1, Name: name, Type: e.Type, ID: e.ID,
			Start: e.First * SectorSize, Size: (e.Last - e.First + 1) * SectorSize, Attributes: e.Attributes})
	}
	return t, nil
}

// isSector reports whether n can be turned into a byte offset without overflow.
func isSector(n int64) bool { return n > 0 && n < 1<<52 }

func readSectors(r io.ReaderAt, sector int64, size int) ([]byte, error) {
	if !isSector(sector) {
		return nil, ErrNoTable
	}
	data := make([]byte, size)
	switch n, err := r.ReadAt(data, sector*SectorSize); {
	case n == size:
		return data, nil
	case errors.Is(err, io.EOF):
		return nil, ErrNoTable
	default:
		return nil, err
	}
}
