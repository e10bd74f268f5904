package oci

import (
	"context"
	"fmt"
	"path"
	"strings"

	"kiln/image/root/tree"
)

// Files returns the root file system of an image in a registry.
func (s *Store) Files(ctx context.Context, image, arch string) (*tree.Tree, error) {
	files, err := s.flatten(ctx, image, arch)
	if err != nil {
		return nil, fmt.Errorf("cannot pull %s: %w", image, err)
	}
	return files, nil
}

func (s *Store) flatten(ctx context.Context, image, arch string) (*tree.Tree, error) {
	r, err := s.resolve(ctx, image)
	if err != nil {
		return nil, err
	}
	defer s.Progress.Start(fmt.Sprintf("Unpacking %s for %s", r.ref, arch), 0).End()
	chosen, err := r.selectPlatform(arch)
	if err != nil {
		return nil, err
	}
	if _, err := r.gather(chosen); err != nil {
		return nil, err
	}
	files := tree.New()
	for _, layer := range chosen.layers {
		cached, _ := s.Cache.Get(layer.Digest.Hex)
		entries, err := s.readTar(ctx, cached.Path)
		if err != nil {
			return nil, err
		}
		if err := applyLayer(files, entries); err != nil {
			return nil, err
		}
	}
	return files, nil
}

// applyLayer removes what a layer's whiteouts hide in the layers below, and then adds its files.
func applyLayer(files *tree.Tree, entries []tree.Entry) error {
	var added []tree.Entry
	for _, e := range entries {
		dir, base := path.Split(e.Path)
		switch hidden, whiteout := strings.CutPrefix(base, ".wh."); {
		case hidden == ".wh..opq":
			for _, below := range files.Under(dir) {
				files.Remove(below.Path)
			}
		case whiteout:
			files.Remove(dir + hidden)
		case e.Path != "/":
			added = append(added, e)
		}
	}
	return files.Put(added...)
}
