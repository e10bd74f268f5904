package format

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"github.com/klauspost/compress/zlib"
)

// The parts of VMware's "Virtual Disk Format 5.0" that a stream-optimized disk uses.
const (
	vmdkMagic      = "KDMV"
	sectorSize     = 512
	grainSize      = 64 << 10
	grainsPerTable = 512
	// vmdkFlags say that the header has the line-end test, and that grains are compressed and have markers.
	vmdkFlags          = 1 | 1<<16 | 1<<17
	vmdkDirectoryAtEnd = -1
	descriptorSectors  = 20

	markerEnd, markerTable, markerDirectory, markerFooter = 0, 1, 2, 3
)

// vmdkDescriptor takes the content's ID, the sectors and the cylinders. The adapter binds no VM to that controller.
const vmdkDescriptor = `# Disk DescriptorFile
version=1
encoding="UTF-8"
CID=%08x
parentCID=ffffffff
createType="streamOptimized"

# Extent description
RW %d SPARSE "disk.vmdk"

# The Disk Data Base
#DDB

ddb.virtualHWVersion = "4"
ddb.geometry.cylinders = "%d"
ddb.geometry.heads = "255"
ddb.geometry.sectors = "63"
ddb.adapterType = "lsilogic"
ddb.toolsVersion = "2147483647"
`

// vmdkHeader counts in sectors.
type vmdkHeader struct {
	Magic                      [4]byte
	Version, Flags             uint32
	Capacity, GrainSize        int64
	Descriptor, DescriptorSize int64
	GrainsPerTable             uint32
	_                          int64 // no second directory
	Directory, Overhead        int64
	_                          byte // closed cleanly
	LineEnds                   [4]byte
	Compression                uint16
	_                          [433]byte
}

// vmdkWriter appends sectors.
type vmdkWriter struct {
	out io.WriterAt
	end int64
	err error
}

// add appends data as whole sectors, and returns the number of the first.
func (w *vmdkWriter) add(data []byte) uint32 {
	at := w.end
	data = append(data, make([]byte, -len(data)&(sectorSize-1))...)
	w.end += int64(len(data))
	if w.err == nil {
		_, w.err = w.out.WriteAt(data, at)
	}
	return uint32(at / sectorSize)
}

// addMarked appends data after the marker that announces it.
func (w *vmdkWriter) addMarked(marker uint32, data []byte) uint32 {
	sectors := le.AppendUint64(nil, uint64(divideUp(int64(len(data)), sectorSize)))
	w.add(le.AppendUint32(le.AppendUint32(sectors, 0), marker))
	return w.add(data)
}

// VMDK is an Encoder. It writes the stream-optimized kind, which is the one that VMware's products import.
func VMDK(out *os.File, in io.Reader, diskSize int64) error {
	grains := divideUp(diskSize, grainSize)
	w := &vmdkWriter{out: out, end: grainSize}
	directory := make([]byte, 4*divideUp(grains, grainsPerTable))
	content := crc32.NewIEEE()
	var packed bytes.Buffer
	packer := zlib.NewWriter(&packed)
	// A reader of the stream expects each table right after its grains.
	err := eachChunk(in, grainSize*grainsPerTable, func(start int64, span []byte) error {
		table := make([]byte, 4*grainsPerTable)
		for at := 0; at < len(span); at += grainSize {
			grain := span[at:min(at+grainSize, len(span))]
			if IsZero(grain) {
				continue
			}
			packed.Reset()
			packer.Reset(&packed)
			_, err := packer.Write(append(grain, make([]byte, grainSize-len(grain))...))
			if err := cmp.Or(err, packer.Close()); err != nil {
				return err
			}
			record := le.AppendUint32(le.AppendUint64(nil, uint64(start+int64(at))/sectorSize), uint32(packed.Len()))
			record = append(record, packed.Bytes()...)
			content.Write(record)
			le.PutUint32(table[at/grainSize*4:], w.add(record))
		}
		if !IsZero(table) {
			le.PutUint32(directory[start/grainSize/grainsPerTable*4:], w.addMarked(markerTable, table))
		}
		return w.err
	})
	if err != nil {
		return err
	}
	h := vmdkHeader{
		Magic: [4]byte([]byte(vmdkMagic)), Version: 3, Flags: vmdkFlags, Capacity: grains * grainSize / sectorSize,
		GrainSize: grainSize / sectorSize, Descriptor: 1, DescriptorSize: descriptorSectors,
		GrainsPerTable: grainsPerTable, Directory: vmdkDirectoryAtEnd, Overhead: grainSize / sectorSize,
		LineEnds: [4]byte([]byte("\n \r\n")), Compression: 1,
	}
	// The two highest IDs are reserved.
	head := fmt.Appendf(encode(h), vmdkDescriptor, content.Sum32()>>1, h.Capacity, min(h.Capacity/(255*63), 65535))
	h.Directory = int64(w.addMarked(markerDirectory, directory))
	w.addMarked(markerFooter, encode(h))
	w.addMarked(markerEnd, nil)
	_, err = out.WriteAt(head, 0)
	return cmp.Or(w.err, err)
}

// encode lays out values of fixed size, little-endian.
func encode(values ...any) (data []byte) {
	for _, v := range values {
		data, _ = binary.Append(data, le, v) // fails only for a type of no fixed size
	}
	return data
}
