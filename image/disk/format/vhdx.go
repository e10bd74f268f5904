package format

import (
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"kiln/internal/gpt"
)

// The parts of Microsoft's [MS-VHDX] that a dynamic disk uses.
const (
	vhdxMagic = "vhdxfile"
	// vhdxBlock is the smallest size of a block, and the unit in which the file is laid out.
	vhdxBlock = 1 << 20
	// vhdxSlot is the room for the identifier, for each header, and for each table of regions or metadata.
	vhdxSlot       = 64 << 10
	vhdxHeaderSize = 4 << 10
	// The table has an entry for a sector bitmap, which only a differencing disk uses, after this many blocks.
	blocksPerBitmap = (1 << 23) * sectorSize / vhdxBlock

	vhdxLogAt, vhdxMetadataAt, vhdxTableAt = 1 * vhdxBlock, 2 * vhdxBlock, 3 * vhdxBlock

	blockZero, blockPresent  = 2, 6
	itemOfDisk, itemRequired = 2, 4
)

// VHDX is an Encoder. It writes a dynamic disk, whose IDs follow from its content.
func VHDX(out *os.File, in io.Reader, diskSize int64) error {
	blocks := divideUp(diskSize, vhdxBlock)
	entry := func(block int64) int64 { return 8 * (block + block/blocksPerBitmap) }
	tableSize := divideUp(entry(blocks-1)+8, vhdxBlock) * vhdxBlock
	head := make([]byte, vhdxTableAt+tableSize)
	table := head[vhdxTableAt:]
	for block := range blocks {
		le.PutUint64(table[entry(block):], blockZero)
	}
	end, content := int64(len(head)), sha256.New()
	err := eachChunk(in, vhdxBlock, func(offset int64, data []byte) error {
		if IsZero(data) {
			return nil
		}
		le.PutUint64(table[entry(offset/vhdxBlock):], uint64(end)|blockPresent)
		content.Write(data)
		_, err := out.WriteAt(append(data, make([]byte, vhdxBlock-len(data))...), end)
		end += vhdxBlock
		return err
	})
	if err != nil {
		return err
	}
	content.Write(table)
	id := func(use string) gpt.GUID { return gpt.DeriveGUID(fmt.Sprintf("%s %x", use, content.Sum(nil))) }

	copy(head, vhdxMagic+"k\x00i\x00l\x00n\x00")
	for i := range 2 {
		// With no ID for the log, there is none to replay.
		copy(head[(1+i)*vhdxSlot:], withCRC32C("head", vhdxHeaderSize, uint64(i+1), id("file"), id("data"),
			gpt.GUID{}, uint16(0), uint16(1), uint32(vhdxBlock), uint64(vhdxLogAt)))
		copy(head[(3+i)*vhdxSlot:], withCRC32C("regi", vhdxSlot, uint32(2), uint32(0),
			vhdxRegion{guid("2DC27766-F623-4200-9D64-115E9BFD4A08"), vhdxTableAt, uint32(tableSize), 1},
			vhdxRegion{guid("8B7CA206-4790-4B9A-B8FE-575F050F886E"), vhdxMetadataAt, vhdxBlock, 1}))
	}
	putVHDXMetadata(head[vhdxMetadataAt:], blocks*vhdxBlock, id("disk"))
	_, err = out.WriteAt(head, 0)
	return err
}

type vhdxRegion struct {
	ID               gpt.GUID
	Offset           uint64
	Length, Required uint32
}

func putVHDXMetadata(region []byte, diskSize int64, diskID gpt.GUID) {
	items := []struct {
		id    string
		flags uint32
		value any
	}{
		{"CAA16737-FA36-4D43-B3B6-33F0AA44E76B", 0, [2]uint32{vhdxBlock, 0}}, // the block size, and no parent
		{"2FA54224-CD1B-4876-B211-5DBED83BF4B8", itemOfDisk, diskSize},
		{"BECA12AB-B2E6-4523-93EF-C309E000C746", itemOfDisk, diskID},
		{"8141BF1D-A96F-4709-BA47-F233A8FAAB5F", itemOfDisk, uint32(sectorSize)}, // the logical sector
		{"CDA348C7-445D-4471-9CC9-E9885251C556", itemOfDisk, uint32(4096)},       // the physical sector
	}
	index, at := encode([]byte("metadata"), uint16(0), uint16(len(items)), [20]byte{}), vhdxSlot
	for _, item := range items {
		size := copy(region[at:], encode(item.value))
		index = append(index, encode(guid(item.id), uint32(at), uint32(size), item.flags|itemRequired, uint32(0))...)
		at += size
	}
	copy(region, index)
}

// withCRC32C returns a structure of size bytes: its signature, its checksum and its fields.
func withCRC32C(signature string, size int, fields ...any) []byte {
	data := make([]byte, size)
	copy(data, signature)
	copy(data[8:], encode(fields...))
	le.PutUint32(data[4:], crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)))
	return data
}

func guid(text string) gpt.GUID {
	id, _ := gpt.ParseGUID(text) // a constant
	return id
}
