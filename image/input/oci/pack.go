package oci

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sync/errgroup"

	"kiln/image/input/cache"
	"kiln/image/input/registry"
	"kiln/image/root/tree"
	"kiln/internal/manifest"
)

// format changes when the same image would be packed otherwise.
const format = 1

// The annotations that name an image in an OCI layout.
const (
	containerdName = "io.containerd.image.name"
	ociName        = "org.opencontainers.image.ref.name"
)

// dockerEntry is one image in the manifest.json that docker save writes.
type dockerEntry struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// pack returns the archive of r's image for arch: an OCI layout with Docker's manifest.json.
func (s *Store) pack(ctx context.Context, r root, arch string) (Image, error) {
	return s.packed(ctx, []any{format, r.ref.String(), r.digest, arch}, func(dir string) error {
		if r.remote {
			defer s.Progress.Start(fmt.Sprintf("Pulling %s for %s", r.ref, arch), 0).End()
		}
		return r.write(dir, arch)
	})
}

// packed returns an image from the cache. If it is not there, fill has a root write it.
func (s *Store) packed(ctx context.Context, inputs []any, fill func(dir string) error) (image Image, _ error) {
	dir, err := s.Cache.Derive(ctx, "image", inputs, fill)
	if err == nil {
		image.Image, err = cache.ReadJSON[manifest.Image](dir, "image.json")
	}
	if err == nil {
		image.Content, err = tree.HostFile(filepath.Join(dir, "image.tar"))
	}
	return image, err
}

func (r root) write(dir, arch string) error {
	chosen, err := r.selectPlatform(arch)
	if err != nil {
		return err
	}
	// The node knows an image by the digest of its outermost part. So an index stays only if a
	// name refers to it, as older releases of k3s refuse one whose other platforms are missing.
	if r.ref.Digest == "" {
		chosen.path = chosen.path[len(chosen.path)-1:]
	}
	blobs, err := r.gather(chosen)
	if err != nil {
		return err
	}
	content, sum, err := writeTar(filepath.Join(dir, "image.tar"), func(w *tar.Writer) error {
		return writeLayout(w, r.ref.Tagged(), chosen, blobs)
	})
	if err != nil {
		return err
	}
	return cache.WriteJSON(dir, "image.json", manifest.Image{
		Name: r.ref.String(), Digest: chosen.path[0].Digest.String(), Size: content.Size,
		File: fmt.Sprintf("%.64s-%.16s.tar", path.Base(r.ref.Repo), sum.Hex),
	})
}

type blob struct {
	digest  v1.Hash
	content tree.Content
}

// gather gets each blob of an image once, in a fixed order.
func (r root) gather(chosen selection) ([]blob, error) {
	var blobs []blob
	for _, d := range slices.Concat(chosen.path, []v1.Descriptor{chosen.config}, chosen.layers) {
		if !slices.ContainsFunc(blobs, func(b blob) bool { return b.digest == d.Digest }) {
			blobs = append(blobs, blob{digest: d.Digest})
		}
	}
	var group errgroup.Group
	group.SetLimit(4)
	for i := range blobs {
		get := r.blob
		if i < len(chosen.path) {
			get = r.manifest
		}
		group.Go(func() (err error) {
			blobs[i].content, err = get(blobs[i].digest)
			return err
		})
	}
	return blobs, group.Wait()
}

func blobPath(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }

func writeLayout(w *tar.Writer, ref registry.Reference, chosen selection, blobs []blob) error {
	top := chosen.path[0]
	top.Annotations = map[string]string{containerdName: ref.String(), ociName: ref.Tag}
	docker := dockerEntry{Config: blobPath(chosen.config.Digest), RepoTags: []string{ref.String()}}
	for _, layer := range chosen.layers {
		docker.Layers = append(docker.Layers, blobPath(layer.Digest))
	}
	err := errors.Join(
		writeJSON(w, "oci-layout", map[string]string{"imageLayoutVersion": "1.0.0"}),
		writeJSON(w, "index.json", document{
			SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{top},
		}),
		writeJSON(w, "manifest.json", []dockerEntry{docker}),
	)
	if err != nil {
		return err
	}
	for _, b := range blobs {
		digest, err := writeMember(w, &tar.Header{Name: blobPath(b.digest), Mode: 0o444}, b.content)
		if err != nil {
			return err
		}
		if digest != b.digest {
			return fmt.Errorf("its blob %s is damaged: the content has the digest %s", b.digest, digest)
		}
	}
	return nil
}

func writeJSON(w *tar.Writer, name string, value any) error {
	data, err := json.Marshal(value)
	if err == nil {
		_, err = writeMember(w, &tar.Header{Name: name, Mode: 0o444}, tree.Bytes(data))
	}
	return err
}

func writeMember(w *tar.Writer, header *tar.Header, content tree.Content) (v1.Hash, error) {
	header.Size = content.Size
	if err := w.WriteHeader(header); err != nil {
		return v1.Hash{}, err
	}
	return copyContent(w, content)
}

// writeTar returns the archive that fill writes, and its digest.
func writeTar(file string, fill func(*tar.Writer) error) (tree.Content, v1.Hash, error) {
	f, err := os.Create(file)
	if err != nil {
		return tree.Content{}, v1.Hash{}, err
	}
	defer f.Close()
	sum := sha256.New()
	buffer := bufio.NewWriterSize(io.MultiWriter(f, sum), 1<<20)
	w := tar.NewWriter(buffer)
	if err := cmp.Or(fill(w), w.Close(), buffer.Flush(), f.Sync()); err != nil {
		return tree.Content{}, v1.Hash{}, err
	}
	content, err := tree.HostFile(file)
	return content, digestOf(sum), err
}
