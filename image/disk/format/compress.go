package format

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"io"
	"os"
	"slices"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz/lzma"
)

var le = binary.LittleEndian

// Zstd is an Encoder. It writes one frame a piece.
func Zstd(out *os.File, in io.Reader, _ int64) error {
	encoder, err := zstd.NewWriter(nil,
		zstd.WithEncoderConcurrency(packers), zstd.WithWindowSize(packSize), zstd.WithLowerEncoderMem(true))
	if err != nil {
		return err
	}
	pack := func(data []byte) ([]byte, error) { return encoder.EncodeAll(data, make([]byte, 0, len(data)/2)), nil }
	return packInOrder(in, pack, func(p piece) error {
		_, err := out.Write(p.packed)
		return err
	})
}

// The parts of the .xz format that kiln uses.
const (
	xzMagic       = "\xfd7zXZ\x00"
	xzFlags       = "\x00\x01" // each block ends in a CRC-32
	xzFooterMagic = "YZ"
	xzCheckSize   = 4
	xzHasSizes    = 0xc0
	xzFilterLZMA2 = 0x21
	xzDictSize    = 2 << 20
	xzDictCode    = 18 // stands for xzDictSize
)

// XZ is an Encoder. It writes one stream with a block a piece. Streams laid end to end would be simpler,
// but flashing tools take the image's size from the last stream's index.
func XZ(out *os.File, in io.Reader, _ int64) error {
	if _, err := out.Write(append([]byte(xzMagic), withCRC([]byte(xzFlags))...)); err != nil {
		return err
	}
	var records []byte
	var blocks uint64
	err := packInOrder(in, xzBlock, func(p piece) error {
		blocks++
		records = binary.AppendUvarint(binary.AppendUvarint(records, uint64(len(p.packed))), uint64(p.plainSize))
		body, check := slices.Clip(p.packed[:len(p.packed)-xzCheckSize]), p.packed[len(p.packed)-xzCheckSize:]
		_, err := out.Write(append(padded(body), check...))
		return err
	})
	if err != nil {
		return err
	}
	index := withCRC(padded(append(binary.AppendUvarint([]byte{0}, blocks), records...)))
	footer := append(le.AppendUint32(nil, uint32(len(index)/4-1)), xzFlags...)
	footerCRC := le.AppendUint32(nil, crc32.ChecksumIEEE(footer))
	_, err = out.Write(slices.Concat(index, footerCRC, footer, []byte(xzFooterMagic)))
	return err
}

// xzBlock returns a block without the padding before its check, which is the length that the index records.
func xzBlock(data []byte) ([]byte, error) {
	var packed bytes.Buffer
	w, err := lzma.Writer2Config{DictCap: xzDictSize}.NewWriter2(&packed)
	if err != nil {
		return nil, err
	}
	_, err = w.Write(data)
	if err := cmp.Or(err, w.Close()); err != nil {
		return nil, err
	}
	header := binary.AppendUvarint(binary.AppendUvarint([]byte{0, xzHasSizes}, uint64(packed.Len())), uint64(len(data)))
	header = padded(append(header, xzFilterLZMA2, 1, xzDictCode))
	header[0] = byte(len(header) / 4)
	return slices.Concat(withCRC(header), packed.Bytes(), le.AppendUint32(nil, crc32.ChecksumIEEE(data))), nil
}

func padded(b []byte) []byte { return append(b, make([]byte, -len(b)&3)...) }

func withCRC(b []byte) []byte { return le.AppendUint32(b, crc32.ChecksumIEEE(b)) }
