package format

import (
	"bytes"
	"errors"
	"io"
	"os"
	"runtime"
	"sync"
)

const (
	// holeSize is the smallest run of zeros that becomes a hole.
	holeSize = 64 << 10
	// packSize is how much is compressed as one piece. Changing it changes the output.
	packSize = 8 << 20
)

// packers is how many pieces are compressed at once. Memory bounds it, not the cores.
var packers = min(runtime.GOMAXPROCS(0), 3)

// IsZero reports whether data holds only zeros.
func IsZero(data []byte) bool {
	return len(data) == 0 || data[0] == 0 && bytes.Equal(data[1:], data[:len(data)-1])
}

// eachChunk calls visit with each size bytes of r, and the rest. The slice is used again.
func eachChunk(r io.Reader, size int, visit func(offset int64, data []byte) error) error {
	buffer := make([]byte, size)
	for offset := int64(0); ; offset += int64(size) {
		// io.ReadFull would not tell a short last chunk from a decompressor's own "unexpected EOF".
		n, err := 0, error(nil)
		for more := 0; n < size && err == nil; n += more {
			more, err = r.Read(buffer[n:])
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if n > 0 {
			if err := visit(offset, buffer[:n]); err != nil {
				return err
			}
		}
		if err != nil {
			return nil
		}
	}
}

func writeSparse(out *os.File, in io.Reader) error {
	var size int64
	err := eachChunk(in, holeSize, func(offset int64, data []byte) (err error) {
		size = offset + int64(len(data))
		if !IsZero(data) {
			_, err = out.WriteAt(data, offset)
		}
		return err
	})
	if err != nil {
		return err
	}
	return out.Truncate(size)
}

// piece is a compressed part of an image.
type piece struct {
	packed    []byte
	plainSize int
	err       error
}

// packInOrder compresses pieces of in side by side, and emits them in order. It packs zeros only once.
func packInOrder(in io.Reader, pack func([]byte) ([]byte, error), emit func(piece) error) error {
	start := func(data []byte) func() piece {
		result := sync.OnceValue(func() piece {
			packed, err := pack(data)
			return piece{packed, len(data), err}
		})
		go result()
		return result
	}
	var queue []func() piece
	drainTo := func(length int) error {
		for len(queue) > length {
			p := queue[0]()
			queue[0], queue = nil, queue[1:]
			if p.err != nil {
				return p.err
			}
			if err := emit(p); err != nil {
				return err
			}
		}
		return nil
	}
	var zeros func() piece
	err := eachChunk(in, packSize, func(_ int64, data []byte) error {
		if err := drainTo(packers - 1); err != nil {
			return err
		}
		if len(data) < packSize || !IsZero(data) {
			queue = append(queue, start(bytes.Clone(data)))
			return nil
		}
		if zeros == nil {
			zeros = start(bytes.Clone(data))
		}
		queue = append(queue, zeros)
		return nil
	})
	if err != nil {
		return err
	}
	return drainTo(0)
}
