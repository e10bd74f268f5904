// Package verity writes and finds the dm-verity hash tree that follows a root file system.
//
// The layout is veritysetup's version 1 with SHA-256, 4 KiB blocks and no salt: the data, one block
// with the superblock, then the tree's levels from the top down.
package verity

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"
)

// BlockSize is the size of a data block and of a hash block.
const BlockSize = 4096

const (
	hashesPerBlock = BlockSize / sha256.Size
	// readSize is how much one worker hashes at a time.
	readSize = 256 * BlockSize
)

// Volume is a run of data with its tree. It has at least two blocks.
type Volume struct {
	DataBlocks int64
	// RootHash is in lower-case hexadecimal.
	RootHash string
}

// HashOffset returns where the superblock lies, as veritysetup's --hash-offset wants it.
func (v Volume) HashOffset() int64 { return v.DataBlocks * BlockSize }

// Size returns the bytes that the data, the superblock and the tree take together.
func (v Volume) Size() int64 {
	blocks := v.DataBlocks + 1
	for level := v.DataBlocks; level > 1; {
		level = (level + hashesPerBlock - 1) / hashesPerBlock
		blocks += level
	}
	return blocks * BlockSize
}

// Table returns the parameters of the device-mapper target that opens the volume on a device.
func (v Volume) Table(device string) string {
	return fmt.Sprintf("1 %s %s %d %d %d %d sha256 %s -",
		device, device, BlockSize, BlockSize, v.DataBlocks, v.DataBlocks+1, v.RootHash)
}

// Identify returns the volume that r holds if its data has the given length. It reads the top of
// the tree alone, and so does not check the data.
func Identify(r io.ReaderAt, dataBlocks int64) (Volume, error) {
	top := make([]byte, BlockSize)
	if _, err := r.ReadAt(top, (dataBlocks+1)*BlockSize); err != nil {
		return Volume{}, err
	}
	sum := sha256.Sum256(top)
	return Volume{dataBlocks, hex.EncodeToString(sum[:])}, nil
}

// Append hashes the first blocks of r on all cores, and writes their tree to w just after them.
func Append(ctx context.Context, w io.WriterAt, r io.ReaderAt, dataBlocks int64) (Volume, error) {
	v, tail, err := build(ctx, r, dataBlocks)
	if err != nil {
		return v, err
	}
	_, err = w.WriteAt(tail, v.HashOffset())
	return v, err
}

// Check reads all of the volume from r, and returns an error unless every byte is right.
func (v Volume) Check(ctx context.Context, r io.ReaderAt) error {
	found, want, err := build(ctx, r, v.DataBlocks)
	if err != nil {
		return err
	}
	tail := make([]byte, len(want))
	if n, err := r.ReadAt(tail, v.HashOffset()); n < len(tail) {
		return err
	}
	if found != v || !bytes.Equal(tail, want) {
		return errors.New("the root does not match its hash")
	}
	return nil
}

// build returns the volume that the data makes, and the bytes that follow the data in it.
func build(ctx context.Context, r io.ReaderAt, dataBlocks int64) (v Volume, tail []byte, err error) {
	if dataBlocks < 2 {
		return v, nil, fmt.Errorf("cannot make a hash tree of %d blocks", dataBlocks)
	}
	v.DataBlocks = dataBlocks
	tail = make([]byte, v.Size()-v.HashOffset())
	start := len(tail) - levelSize(dataBlocks)
	level := tail[start:]
	if err := hashData(ctx, level, r, dataBlocks); err != nil {
		return v, nil, err
	}
	for len(level) > BlockSize {
		above := tail[start-levelSize(int64(len(level)/BlockSize)) : start]
		hashBlocks(above, level)
		level, start = above, start-len(above)
	}
	root := sha256.Sum256(level)
	copy(tail, superblock(dataBlocks, root[:16]))
	return Volume{dataBlocks, hex.EncodeToString(root[:])}, tail, nil
}

func hashData(ctx context.Context, level []byte, r io.ReaderAt, blocks int64) error {
	size, workers := blocks*BlockSize, int64(min(runtime.GOMAXPROCS(0), 16))
	group, ctx := errgroup.WithContext(ctx)
	for worker := range workers {
		group.Go(func() error {
			buf := make([]byte, readSize)
			for at := worker * readSize; at < size && ctx.Err() == nil; at += workers * readSize {
				data := buf[:min(readSize, size-at)]
				if n, err := r.ReadAt(data, at); n < len(data) {
					return err
				}
				hashBlocks(level[at/BlockSize*sha256.Size:], data)
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}

func levelSize(hashes int64) int {
	return int((hashes + hashesPerBlock - 1) / hashesPerBlock * BlockSize)
}

func hashBlocks(sums, data []byte) {
	for block := range slices.Chunk(data, BlockSize) {
		sum := sha256.Sum256(block)
		sums = sums[copy(sums, sum[:]):]
	}
}

// superblock is for veritysetup alone: the kernel takes all from the table.
func superblock(dataBlocks int64, uuid []byte) []byte {
	b := make([]byte, BlockSize)
	copy(b, "verity")
	binary.LittleEndian.PutUint32(b[8:], 1)  // superblock version
	binary.LittleEndian.PutUint32(b[12:], 1) // hash format
	copy(b[16:], uuid)
	copy(b[32:], "sha256")
	binary.LittleEndian.PutUint32(b[64:], BlockSize)
	binary.LittleEndian.PutUint32(b[68:], BlockSize)
	binary.LittleEndian.PutUint64(b[72:], uint64(dataBlocks))
	return b
}
