package oci

import (
	"archive/tar"
	"context"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"kiln/image/input/registry"
	"kiln/image/root/tree"
)

// Assemble makes an image of one layer. The key must change whenever the content of a file would.
// The layer is not compressed, which spares a slow node from inflating it.
func (s *Store) Assemble(ctx context.Context, image, arch string, config v1.Config,
	files *tree.Tree, key any,
) (Image, error) {
	ref, err := registry.Parse(image)
	if err != nil {
		return Image{}, err
	}
	return s.packed(ctx, []any{format, image, arch, config, files.Under("/"), key}, func(dir string) error {
		layerFile := filepath.Join(dir, "layer.tar")
		defer os.Remove(layerFile)
		layer, digest, err := writeTar(layerFile, func(w *tar.Writer) error { return writeLayer(w, files) })
		if err != nil {
			return err
		}
		data, err := json.Marshal(v1.ConfigFile{
			OS: "linux", Architecture: arch, Config: config, RootFS: v1.RootFS{Type: "layers", DiffIDs: []v1.Hash{digest}},
		})
		if err != nil {
			return err
		}
		r, err := compose(ref, tree.Bytes(data), []tree.Content{layer})
		if err != nil {
			return err
		}
		return r.write(dir, arch)
	})
}

func writeLayer(w *tar.Writer, files *tree.Tree) error {
	for _, e := range files.Under("/") {
		header := &tar.Header{Name: strings.TrimPrefix(e.Path, "/"), Mode: int64(e.Mode.Perm()), Uid: e.UID, Gid: e.GID}
		if e.Mode&fs.ModeSticky != 0 {
			header.Mode |= 0o1000
		}
		switch {
		case e.Mode.IsDir():
			header.Typeflag, header.Name = tar.TypeDir, header.Name+"/"
		case e.IsLink():
			header.Typeflag, header.Linkname = tar.TypeSymlink, e.Link
		}
		if _, err := writeMember(w, header, e.Content); err != nil {
			return err
		}
	}
	return nil
}
