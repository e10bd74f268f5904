// Package decompress knows the kinds of compression that a build's inputs come in.
package decompress

import (
	"compress/bzip2"
	"io"
	"path"
	"slices"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
)

// HeadSize is how much of a stream Detect needs.
const HeadSize = 10

// Method is a kind of compression.
type Method struct {
	Name, Extension string
	// Open returns what a stream expands to.
	Open func(io.Reader) (io.ReadCloser, error)
	// magic is how a stream starts. A ? stands for any byte.
	magic string
}

// None stands for data that is not compressed.
var None = &Method{Open: func(r io.Reader) (io.ReadCloser, error) { return io.NopCloser(r), nil }}

var methods = []*Method{
	{"gzip", ".gz", func(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) }, "\x1f\x8b\x08"},
	{"zstd", ".zst", openZstd, "\x28\xb5\x2f\xfd"},
	{"xz", ".xz", openXZ, "\xfd7zXZ\x00"},
	{"bzip2", ".bz2", func(r io.Reader) (io.ReadCloser, error) { return None.Open(bzip2.NewReader(r)) }, "BZh?1AY&SY"},
}

// Detect returns the method of a stream that starts with head, or None.
func Detect(head []byte) *Method {
	return find(func(m *Method) bool {
		for i, c := range []byte(m.magic) {
			if i >= len(head) || c != '?' && c != head[i] {
				return false
			}
		}
		return true
	})
}

// ForFile returns the method that a file's name says, or None.
func ForFile(name string) *Method {
	return find(func(m *Method) bool { return m.Extension == path.Ext(name) })
}

func find(fits func(*Method) bool) *Method {
	if i := slices.IndexFunc(methods, fits); i >= 0 {
		return methods[i]
	}
	return None
}

func openZstd(r io.Reader) (io.ReadCloser, error) {
	decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	return decoder.IOReadCloser(), nil
}

func openXZ(r io.Reader) (io.ReadCloser, error) {
	plain, err := xz.NewReader(r, 0)
	return io.NopCloser(plain), err
}
