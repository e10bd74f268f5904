package tree

import (
	"bytes"
	"io"
	"os"
)

// Content is a run of bytes, in memory or in a file on the host.
type Content struct {
	Size   int64
	data   []byte
	file   string
	offset int64
}

// Bytes returns content that is held in memory.
func Bytes(data []byte) Content { return Content{Size: int64(len(data)), data: data} }

// Text returns content that is held in memory.
func Text(s string) Content { return Bytes([]byte(s)) }

// Section returns part of a host file, such as one member of an archive in the cache.
func Section(file string, offset, size int64) Content {
	return Content{Size: size, file: file, offset: offset}
}

// HostFile returns all of a host file.
func HostFile(file string) (Content, error) {
	info, err := os.Stat(file)
	if err != nil {
		return Content{}, err
	}
	return Section(file, 0, info.Size()), nil
}

// Reader reads content in order or at random.
type Reader struct {
	*io.SectionReader
	file *os.File
}

// Close releases the host file, if there is one.
func (r Reader) Close() error {
	if r.file == nil {
		return nil
	}
	return r.file.Close()
}

// Open returns a reader of the content.
func (c Content) Open() (Reader, error) {
	if c.file == "" {
		return Reader{SectionReader: io.NewSectionReader(bytes.NewReader(c.data), 0, c.Size)}, nil
	}
	f, err := os.Open(c.file)
	if err != nil {
		return Reader{}, err
	}
	return Reader{io.NewSectionReader(f, c.offset, c.Size), f}, nil
}

// CopyTo writes all of the content to w.
func (c Content) CopyTo(w io.Writer) error {
	r, err := c.Open()
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = io.CopyN(w, r, c.Size)
	return err
}

// ReadAll returns the content in memory.
func (c Content) ReadAll() ([]byte, error) {
	r, err := c.Open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data := make([]byte, c.Size)
	_, err = io.ReadFull(r, data)
	return data, err
}
