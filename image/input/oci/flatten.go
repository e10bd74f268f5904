package oci

import (
	"context"
	"fmt"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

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
	return s.inflated(ctx, []any{"flattened", r.digest, arch}, func(file string) error {
		if _, err := r.gather(chosen); err != nil {
			return err
		}
		var layered v1.Image = empty.Image
		for _, descriptor := range chosen.layers {
			cached, _ := s.Cache.Get(descriptor.Digest.Hex)
			layer, err := tarball.LayerFromFile(cached.Path)
			if err == nil {
				layered, err = mutate.AppendLayers(layered, layer)
			}
			if err != nil {
				return err
			}
		}
		return save(file, mutate.Extract(layered))
	})
}
