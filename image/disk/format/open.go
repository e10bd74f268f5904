package format

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"kiln/image/input/decompress"
	"kiln/internal/progress"
)

// maxExpandedSize is far above any image, whose root must fit in a slot.
const maxExpandedSize = 256 << 30

// RawFile is a raw image, open for reading.
type RawFile struct {
	*os.File
	Size      int64
	temporary bool
}

// TempRaw returns an empty temporary file.
func TempRaw() (*RawFile, error) {
	file, err := os.CreateTemp("", "kiln-*.img")
	return &RawFile{File: file, temporary: true}, err
}

// Close closes the file, and removes it if it is temporary.
func (r *RawFile) Close() error {
	err := r.File.Close()
	if r.temporary {
		return errors.Join(err, os.Remove(r.Name()))
	}
	return err
}

// OpenRaw opens a raw image. A compressed one, whatever its name, is expanded to a
// sparse temporary file, so damage is found before any of it is used.
func OpenRaw(ctx context.Context, path string, report *progress.Reporter) (*RawFile, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	raw, err := asRaw(ctx, f, report)
	if err != nil || raw.temporary {
		_ = f.Close() // only read from
	}
	return raw, err
}

func asRaw(ctx context.Context, f *os.File, report *progress.Reporter) (*RawFile, error) {
	head := make([]byte, max(decompress.HeadSize, len(vhdxMagic)))
	if _, err := f.ReadAt(head, 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	size, err := f.Seek(0, io.SeekEnd)
	method, virtual := decompress.Detect(head), virtualFormat(head)
	switch {
	case err != nil:
		return nil, err
	case virtual != "":
		return nil, fmt.Errorf("%s is a %s file; give the raw image, or make one with qemu-img convert -O raw",
			f.Name(), virtual)
	case method == decompress.None:
		return &RawFile{File: f, Size: size}, nil
	}
	step := report.Start("expanding "+f.Name(), size)
	defer step.End()
	raw, err := TempRaw()
	if err != nil {
		return nil, err
	}
	raw.Size, err = expand(ctx, raw.File, io.TeeReader(io.NewSectionReader(f, 0, size), step), method)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot expand %s: %w", f.Name(), err), raw.Close())
	}
	return raw, nil
}

// virtualFormat names the format of a virtual disk that starts with head, if it is one.
func virtualFormat(head []byte) string {
	for name, magic := range map[string]string{"qcow2": qcow2Magic, "vmdk": vmdkMagic, "vhdx": vhdxMagic} {
		if strings.HasPrefix(string(head), magic) {
			return name
		}
	}
	return ""
}

func expand(ctx context.Context, out *os.File, packed io.Reader, method *decompress.Method) (int64, error) {
	plain, err := method.Open(packed)
	rest := &io.LimitedReader{R: cancellable{ctx, plain}, N: maxExpandedSize}
	if err == nil {
		defer plain.Close()
		err = writeSparse(out, rest)
	}
	_, fileFault := errors.AsType[*os.PathError](err)
	switch {
	case fileFault || ctx.Err() != nil:
		return 0, cmp.Or(err, ctx.Err())
	case err != nil:
		return 0, fmt.Errorf("it is damaged or cut short (%w); fetch it again", err)
	case rest.N == 0:
		return 0, fmt.Errorf("it holds more than the limit of %d GiB", maxExpandedSize>>30)
	}
	return maxExpandedSize - rest.N, nil
}
