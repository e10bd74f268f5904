// Package format turns a raw disk image into the files that are handed out, and back.
// The bytes that it writes depend on the image alone, and not on the number of cores.
package format

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"kiln/internal/progress"
)

// Encoder writes a raw image in one format. A format that is a virtual disk gives that diskSize bytes.
type Encoder func(out *os.File, raw io.Reader, diskSize int64) error

// Source is a finished raw image.
type Source struct {
	Data io.ReaderAt
	Size int64
	// DiskSize is the size of the disk that a virtual disk stands for, if that is more than Size.
	DiskSize int64
	Progress *progress.Reporter
}

// Write writes the image to path in a format, whole or not at all.
func (s Source) Write(ctx context.Context, encode Encoder, path string) error {
	step := s.Progress.Start("writing "+filepath.Base(path), s.Size)
	defer step.End()
	in := io.TeeReader(cancellable{ctx, io.NewSectionReader(s.Data, 0, s.Size)}, step)
	return WriteFile(path, func(out *os.File) error { return encode(out, in, max(s.Size, s.DiskSize)) })
}

// WriteFile has fill write a file beside path, which takes that name only once it is whole and on disk.
func WriteFile(path string, fill func(*os.File) error) error {
	out, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".part-")
	if err != nil {
		return writeError(path, err)
	}
	defer os.Remove(out.Name())
	defer out.Close()
	if err := fill(out); err != nil {
		return writeError(path, err)
	}
	if err := cmp.Or(out.Chmod(0o644), out.Sync(), out.Close()); err != nil {
		return writeError(path, err)
	}
	return os.Rename(out.Name(), path)
}

// writeError names the file that the user asked for, in place of the temporary one.
func writeError(path string, err error) error {
	if errors.Is(err, syscall.ENOSPC) {
		return fmt.Errorf("cannot write %s: %w; free some room or choose another folder", path, syscall.ENOSPC)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && filepath.Dir(pathErr.Path) == filepath.Dir(path) {
		return fmt.Errorf("cannot write %s: %w", path, pathErr.Err)
	}
	return err
}

// cancellable is a reader that fails once its context is done.
type cancellable struct {
	ctx context.Context
	io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.Reader.Read(p)
}
