// Package erofs writes a tree as an EROFS file system, and opens one again.
package erofs

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"time"

	goerofs "github.com/erofs/go-erofs"

	"kiln/image/root/tree"
)

// BlockSize is the size of the file system's blocks.
const BlockSize = 4096

// Write writes root to out, with date as the time of every entry, and returns the number of blocks.
// Contents go straight from their sources to out; their bytes are also counted on progress.
func Write(ctx context.Context, out io.WriteSeeker, root *tree.Tree, date time.Time,
	progress io.Writer,
) (blocks int64, err error) {
	seconds := uint64(max(date.Unix(), 0))
	sink := &sink{ctx: ctx, out: out, buf: bufio.NewWriterSize(io.MultiWriter(out, progress), 1<<20)}
	w := goerofs.Create(sink, goerofs.WithBlockSize(BlockSize), goerofs.WithBuildTime(seconds, 0))
	if err := w.CopyFrom(newSource(root, seconds)); err != nil {
		return 0, err
	}
	if err := w.Close(); err != nil {
		return 0, err
	}
	return sink.size / BlockSize, sink.buf.Flush()
}

// sink gathers the library's many small writes, and notes how far they reach.
type sink struct {
	ctx      context.Context
	out      io.Seeker
	buf      *bufio.Writer
	at, size int64
}

func (s *sink) Write(p []byte) (int, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := s.buf.Write(p)
	s.at += int64(n)
	s.size = max(s.size, s.at)
	return n, err
}

func (s *sink) Seek(offset int64, whence int) (at int64, err error) {
	if err := s.buf.Flush(); err != nil {
		return 0, err
	}
	s.at, err = s.out.Seek(offset, whence)
	return s.at, err
}

// Open returns the file system at the start of r, and its length in blocks.
func Open(r io.ReaderAt) (root fs.FS, blocks int64, err error) {
	const superblock, magic = 1024, 0xe0f5e1e2
	first := make([]byte, BlockSize)
	if _, err := r.ReadAt(first, 0); err != nil {
		return nil, 0, err
	}
	if binary.LittleEndian.Uint32(first[superblock:]) != magic {
		return nil, 0, errors.New("no EROFS file system")
	}
	root, err = goerofs.Open(r)
	return root, int64(binary.LittleEndian.Uint32(first[superblock+36:])), err
}
