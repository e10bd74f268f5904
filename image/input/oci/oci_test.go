package oci

import (
	"archive/tar"
	"bytes"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"kiln/image/input/cache"
	"kiln/image/root/tree"
	"kiln/image/spec/lock"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got the error %v, want %q in it", err, want)
	}
}

// newStore returns a store for which mirror stands in for Docker Hub.
func newStore(t *testing.T, mirror string) *Store {
	return &Store{
		Cache: must(cache.Open(t.TempDir())), Lock: lock.New(filepath.Join(t.TempDir(), "kiln.lock")),
		Mirrors: map[string]string{"docker.io": mirror}, Pause: time.Millisecond,
	}
}

// readBack reads an archive as Docker's, and returns the text of its file /mark.
func readBack(t *testing.T, image Image) string {
	t.Helper()
	data := must(image.Content.ReadAll())
	parsed := must(tarball.Image(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }, nil))
	for r := tar.NewReader(mutate.Extract(parsed)); ; {
		if must(r.Next()).Name == "mark" {
			return string(must(io.ReadAll(r)))
		}
	}
}

// indexEntry unpacks an archive with tar, reads it as an OCI layout and returns its only entry.
func indexEntry(t *testing.T, image Image) v1.Descriptor {
	t.Helper()
	dir := t.TempDir()
	unpack := exec.Command("tar", "-x", "-C", dir)
	unpack.Stdin = bytes.NewReader(must(image.Content.ReadAll()))
	check(t, unpack.Run())
	entries := must(must(layout.ImageIndexFromPath(dir)).IndexManifest()).Manifests
	if len(entries) != 1 || entries[0].Digest.String() != image.Digest {
		t.Fatalf("the index lists %v, want only %s", entries, image.Digest)
	}
	return entries[0]
}

func TestAssembleRepeatsItsBytes(t *testing.T) {
	assemble := func(text string) Image {
		files := tree.New()
		check(t, files.Add(tree.File("/mark", 0o644, tree.Text(text), "test"), tree.Symlink("/bin/sh", "../mark", "test")))
		return must(newStore(t, "").Assemble(t.Context(), "kiln.local/app:1", "arm64", v1.Config{Cmd: []string{"sh"}}, files,
			text))
	}
	first, again, other := assemble("one"), assemble("one"), assemble("two")
	if first.Image != again.Image || first.File == other.File {
		t.Errorf("the same files gave %v and %v, and others %v", first.Image, again.Image, other.Image)
	}
	if got := readBack(t, first); got != "one" {
		t.Errorf("the image holds %q", got)
	}
	if got := indexEntry(t, first).Annotations[containerdName]; got != "kiln.local/app:1" {
		t.Errorf("containerd would name it %q", got)
	}
}
