package oci

import (
	"archive/tar"
	"bytes"
	"compress/bzip2"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"kiln/image/root/tree"
)

// maxInflated bounds what one compressed archive may hold.
const maxInflated = 128 << 30

// compression names how content is compressed, or is empty.
func compression(content tree.Content) (string, error) {
	r, err := content.Open()
	if err != nil {
		return "", err
	}
	defer r.Close()
	head, err := io.ReadAll(io.LimitReader(r, 10))
	switch {
	case bytes.HasPrefix(head, []byte("\x1f\x8b")):
		return "gzip", nil
	case bytes.HasPrefix(head, []byte("\x28\xb5\x2f\xfd")):
		return "zstd", nil
	case bytes.HasPrefix(head, []byte("BZh")) && bytes.HasSuffix(head, []byte("1AY&SY")):
		return "bzip2", nil
	}
	return "", err
}

func layerType(layer tree.Content) (types.MediaType, error) {
	method, err := compression(layer)
	if method == "" {
		return types.OCIUncompressedLayer, err
	}
	return types.OCIUncompressedLayer + types.MediaType("+"+method), nil
}

// readTar lists the tar archive in a host file, by way of a plain copy in the cache if it is compressed.
func (s *Store) readTar(ctx context.Context, file string) ([]tree.Entry, error) {
	content, err := tree.HostFile(file)
	if err != nil {
		return nil, err
	}
	method, err := compression(content)
	if err != nil {
		return nil, err
	}
	if method != "" {
		digest, err := copyContent(io.Discard, content)
		if err != nil {
			return nil, err
		}
		dir, err := s.Cache.Derive(ctx, "inflated", digest, func(dir string) error {
			return inflate(filepath.Join(dir, "plain.tar"), file, method)
		})
		if err != nil {
			return nil, err
		}
		file = filepath.Join(dir, "plain.tar")
	}
	return listTar(file)
}

func inflate(to, from, method string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	var r io.Reader
	switch method {
	case "gzip":
		if r, err = gzip.NewReader(in); err != nil {
			return damaged(err)
		}
	case "zstd":
		decoder, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128<<20))
		if err != nil {
			return err
		}
		defer decoder.Close()
		r = decoder
	default:
		r = bzip2.NewReader(in)
	}
	out, err := os.Create(to)
	if err != nil {
		return err
	}
	defer out.Close()
	switch _, err := io.CopyN(out, r, maxInflated); {
	case err == nil:
		return fmt.Errorf("it holds more than the limit of %d GiB", maxInflated>>30)
	case !errors.Is(err, io.EOF):
		return damaged(err)
	}
	return out.Sync()
}

// damaged blames the archive for an error, unless that came from the host's disk.
func damaged(err error) error {
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return err
	}
	return fmt.Errorf("it is cut short, or is no tar archive that is plain or compressed with gzip, zstd or bzip2 (%w)", err)
}

// listTar returns the files, folders and links of a plain archive, at absolute paths.
func listTar(file string) ([]tree.Entry, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var entries []tree.Entry
	contents := map[string]tree.Content{}
	for r := tar.NewReader(f); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return entries, nil
		} else if err != nil {
			return nil, damaged(err)
		}
		offset, err := f.Seek(0, io.SeekCurrent)
		if err != nil {
			return nil, err
		}
		name, perm := path.Clean("/"+header.Name), header.FileInfo().Mode().Perm()
		switch header.Typeflag {
		case tar.TypeReg:
			contents[name] = tree.Section(file, offset, header.Size)
			entries = append(entries, tree.File(name, perm, contents[name], ""))
		case tar.TypeLink:
			entries = append(entries, tree.File(name, perm, contents[path.Clean("/"+header.Linkname)], ""))
		case tar.TypeDir:
			entries = append(entries, tree.Dir(name, perm, ""))
		case tar.TypeSymlink:
			entries = append(entries, tree.Symlink(name, header.Linkname, ""))
		}
	}
}
