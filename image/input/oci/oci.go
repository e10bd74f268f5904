// Package oci gets container images from registries, from files and from trees of files, and packs
// each as an archive that k3s imports.
package oci

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"

	"kiln/image/input/cache"
	"kiln/image/root/tree"
	"kiln/image/spec/lock"
	"kiln/internal/manifest"
	"kiln/internal/progress"
)

const dockerHub = "docker.io"

// Store gets images into a cache. It is safe for concurrent use.
type Store struct {
	Cache *cache.Cache
	Lock  *lock.Lock
	// Mirrors maps a registry's host to the URL to use instead, which may end in a path.
	Mirrors  map[string]string
	Progress *progress.Reporter
	// Pause is the first wait between tries. Zero is the default.
	Pause time.Duration
}

// Image is one image as an archive.
type Image struct {
	manifest.Image
	Content tree.Content
}

// Get returns an image from its registry, as the lock pins it, for linux on arch.
func (s *Store) Get(ctx context.Context, image, arch string) (Image, error) {
	r, err := s.resolve(ctx, image)
	if err != nil {
		return Image{}, fmt.Errorf("cannot pull %s: %w", image, err)
	}
	packed, err := s.pack(ctx, r, arch)
	if err != nil {
		return Image{}, fmt.Errorf("cannot pull %s: %w", image, err)
	}
	return packed, nil
}

// reference is an image's name, taken apart. It has a tag or a digest, never both.
type reference struct {
	host, repo, tag, digest string
}

// Normalize returns an image's name in full, as containerd knows it and as Image.Name has it.
func Normalize(image string) (string, error) {
	ref, err := parseReference(image)
	return ref.String(), err
}

// Repository returns the last path element of a normalized name's repository.
func Repository(image string) string {
	image, _, _ = strings.Cut(image, "@")
	base, _, _ := strings.Cut(image[strings.LastIndex(image, "/")+1:], ":")
	return base
}

func parseReference(image string) (reference, error) {
	parsed, err := name.ParseReference(image)
	if err != nil || strings.Contains(image, "://") {
		return reference{}, fmt.Errorf("%q is not an image name; write [host/]repository[:tag][@sha256:digest], with the repository in lower case", image)
	}
	ref := reference{host: canonicalHost(parsed.Context().RegistryStr()), repo: parsed.Context().RepositoryStr()}
	if _, ok := parsed.(name.Digest); ok {
		ref.digest = parsed.Identifier()
	} else {
		ref.tag = parsed.Identifier()
	}
	return ref, nil
}

func canonicalHost(host string) string {
	if host = strings.ToLower(host); host == name.DefaultRegistry || host == "registry-1.docker.io" {
		return dockerHub
	}
	return host
}

func (r reference) String() string {
	if r.digest != "" {
		return r.host + "/" + r.repo + "@" + r.digest
	}
	return r.host + "/" + r.repo + ":" + r.tag
}

// tagged returns r with a tag, without which k3s counts an import as failed. It then adds the name
// with the digest itself.
func (r reference) tagged() reference {
	if r.digest != "" {
		r.tag, r.digest = strings.Replace(r.digest, ":", "-", 1), ""
	}
	return r
}
