package debian

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// debDate is the time, in seconds since 1970, that every package's archive bears.
const debDate = 1_750_000_000

// pkg describes a package. Only Name is needed.
type pkg struct {
	Name string
	// Version, Arch, Suite and Component default to 1, all, trixie and main.
	Version, Arch, Suite, Component                    string
	Priority, PreDepends, Depends, Provides, Conflicts string
	// Compression ends the data member's name: ".xz", the default, ".gz" or ".zst".
	Compression string
	Files       []debFile
}

// debFile is an entry of a package.
type debFile struct {
	tar.Header
	Content string
}

// regularFile returns a regular file. Its name is as in an archive, such as "./usr/bin/true".
func regularFile(name string, mode int64, content string) debFile {
	return debFile{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode}, content}
}

// linkFile returns a symbolic link.
func linkFile(name, target string) debFile {
	return debFile{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}}
}

func (p pkg) control() string {
	var text string
	for _, field := range [][2]string{
		{"Package", p.Name}, {"Version", p.Version}, {"Architecture", p.Arch}, {"Priority", p.Priority},
		{"Provides", p.Provides},
		{"Pre-Depends", p.PreDepends}, {"Depends", p.Depends}, {"Conflicts", p.Conflicts},
		{"Description", "made up\n Depends: nothing, as this is prose"},
	} {
		if field[1] != "" {
			text += field[0] + ": " + field[1] + "\n"
		}
	}
	return text
}

func (p pkg) deb(t testing.TB) []byte {
	deb := []byte("!<arch>\n")
	add := func(name string, data []byte) {
		deb = fmt.Appendf(deb, "%-16s%-12d%-6d%-6d%-8s%-10d`\n%s%s",
			name, debDate, 0, 0, "100644", len(data), data, "\n"[:len(data)%2])
	}
	extension := cmp.Or(p.Compression, ".xz")
	add("debian-binary", []byte("2.0\n"))
	add("control.tar", tarOf(t, []debFile{regularFile("./control", 0o644, p.control())}))
	add("data.tar"+extension, compress(t, extension, tarOf(t, p.Files)))
	return deb
}

func tarOf(t testing.TB, files []debFile) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	must(t, w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "./", Mode: 0o755}))
	for _, f := range files {
		f.Size = int64(len(f.Content))
		must(t, w.WriteHeader(&f.Header))
		_, err := io.WriteString(w, f.Content)
		must(t, err)
	}
	must(t, w.Close())
	return out.Bytes()
}

func compress(t testing.TB, extension string, data []byte) []byte {
	var out bytes.Buffer
	var w io.WriteCloser
	var err error
	switch extension {
	case ".gz":
		w = gzip.NewWriter(&out)
	case ".zst":
		w, err = zstd.NewWriter(&out)
	default:
		w, err = xz.WriterConfig{DictCap: 1 << 17}.NewWriter(&out)
	}
	must(t, err)
	_, err = w.Write(data)
	must(t, cmp.Or(err, w.Close()))
	return out.Bytes()
}
