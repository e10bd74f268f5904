package oci

import (
	"context"
	"fmt"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"kiln/image/input/cache"
	"kiln/image/input/registry"
	"kiln/image/root/tree"
)

// Get returns an image from its registry, as the lock pins it, for linux on arch.
func (s *Store) Get(ctx context.Context, image, arch string) (packed Image, _ error) {
	r, err := s.resolve(ctx, image)
	if err == nil {
		packed, err = s.pack(ctx, r, arch)
	}
	if err != nil {
		return Image{}, fmt.Errorf("cannot pull %s: %w", image, err)
	}
	return packed, nil
}

// locate reads an image's name, and finds where its repository is reached.
func (s *Store) locate(image string) (registry.Reference, registry.Repository, error) {
	ref, err := registry.Parse(image)
	if err != nil {
		return ref, registry.Repository{}, err
	}
	repo, err := registry.Client{Cache: s.Cache, Mirrors: s.Mirrors, Pause: s.Pause}.Repository(ref)
	return ref, repo, err
}

// resolve pins an image's name to a digest.
func (s *Store) resolve(ctx context.Context, image string) (root, error) {
	ref, repo, err := s.locate(image)
	digest := ref.Digest
	if err == nil && digest == "" {
		digest, err = s.Lock.Pin("image", ref.String(), func() (string, error) { return repo.Digest(ctx, ref.Tag) })
	}
	if err != nil {
		return root{}, err
	}
	return remoteRoot(ctx, repo, ref, digest)
}

func remoteRoot(ctx context.Context, repo registry.Repository, ref registry.Reference, digest string) (root, error) {
	hash, err := v1.NewHash(digest)
	if err != nil {
		return root{}, fmt.Errorf("its pin %q in the lock is not a digest; delete that entry", digest)
	}
	asContent := func(get func(context.Context, v1.Hash) (cache.Blob, error)) getter {
		return func(digest v1.Hash) (tree.Content, error) {
			blob, err := get(ctx, digest)
			return tree.Section(blob.Path, 0, blob.Size), err
		}
	}
	return root{ref: ref, digest: hash, remote: true, manifest: asContent(repo.Manifest), blob: asContent(repo.Blob)}, nil
}
