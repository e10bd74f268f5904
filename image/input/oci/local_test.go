package oci

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"

	"kiln/e2e/registrytest"
	"kiln/image/input/registry"
)

// exported writes a layout as ctr images export does: indexes that lack all platforms but amd64.
func exported(t *testing.T, annotation string, names ...string) string {
	dir := must(layout.Write(t.TempDir(), empty.Index))
	for _, name := range names {
		index := registrytest.Marked(t, registry.BaseName(name))
		check(t, dir.AppendIndex(index, layout.WithAnnotations(map[string]string{annotation: name})))
		check(t, dir.RemoveBlob(must(index.IndexManifest()).Manifests[1].Digest))
	}
	return string(dir)
}

// saved writes an archive as the old docker save did, with a link to a layer that two images share.
func saved(t *testing.T) string {
	config := `{"os": "linux", "architecture": "amd64",
		"rootfs": {"type": "layers", "diff_ids": ["sha256:` + strings.Repeat("0", 64) + `"]}}`
	file := filepath.Join(t.TempDir(), "saved.tar")
	check(t, os.WriteFile(file, registrytest.Files{
		"manifest.json": `[{"Config": "c.json", "RepoTags": ["rancher/one:1"], "Layers": ["1/layer.tar"]},
			{"Config": "c.json", "RepoTags": ["rancher/two:2"], "Layers": ["2/layer.tar"]}]`,
		"c.json": config, "1/layer.tar": string(registrytest.Files{"mark": "two amd64"}.Tar(t)),
		"2/layer.tar": "-> ../1/layer.tar",
	}.Tar(t), 0o644))
	return file
}

func tarOf(t *testing.T, dir, name string) string {
	file := filepath.Join(t.TempDir(), name)
	check(t, exec.Command("tar", "-caf", file, "-C", dir, ".").Run())
	return file
}

func TestFilterReadsEveryLayout(t *testing.T) {
	dir := exported(t, containerdName, "docker.io/rancher/one:1", "docker.io/rancher/two:2")
	layouts := []string{dir, tarOf(t, dir, "a.tar"), tarOf(t, dir, "a.tar.gz"), tarOf(t, dir, "a.tar.zst"), saved(t)}
	for _, file := range layouts {
		images := must(newStore(t, "").Filter(t.Context(), file, "amd64", func(name string) bool {
			return name == "docker.io/rancher/two:2"
		}))
		if len(images) != 1 || images[0].Name != "docker.io/rancher/two:2" || readBack(t, images[0]) != "two amd64" {
			t.Fatalf("%s gave %v", file, images)
		}
		if data := must(images[0].Content.ReadAll()); strings.Contains(string(data), "rancher/one") {
			t.Errorf("%s: the other image is still named", file)
		}
	}
}

func TestLoad(t *testing.T) {
	two := exported(t, ociName, "example.com/one:1", "example.com/two:2")
	bare := exported(t, ociName, "latest")
	cut := tarOf(t, two, "cut.tar.gz")
	check(t, os.Truncate(cut, 300))
	text := filepath.Join(t.TempDir(), "images.txt")
	check(t, os.WriteFile(text, []byte("nginx:1\n"), 0o644))
	altered := exported(t, ociName, "example.com/one:1")
	layer := must(registrytest.Image(t, "amd64", registrytest.Files{"mark": "one amd64"}).Layers())[0]
	check(t, os.WriteFile(filepath.Join(altered, blobPath(must(layer.Digest()))), []byte("other"), 0o644))
	for _, c := range []struct{ path, name, arch, want, wantError string }{
		{path: two, want: "example.com/one:1 example.com/two:2"},
		{path: two, name: "example.com/two:2", want: "example.com/two:2"},
		{path: bare, name: "app:3", want: "docker.io/library/app:3"},
		{path: two, name: "app:3", wantError: "holds example.com/one:1, example.com/two:2, but not docker.io/library/app:3"},
		{path: bare, wantError: "does not name its image"},
		{path: bare, name: "app@sha256:" + strings.Repeat("0", 64), wantError: "but not"},
		{path: saved(t), arch: "arm64", wantError: "no build for linux/arm64, only for linux/amd64"},
		{path: tarOf(t, two, "a.tar"), arch: "arm64", wantError: "made for another architecture"},
		{path: cut, wantError: "cut short"},
		{path: text, wantError: "no tar archive"},
		{path: altered, wantError: "is damaged"},
		{path: t.TempDir(), wantError: "neither index.json nor manifest.json"},
		{path: two + "/absent", wantError: "no such file"},
	} {
		images, err := newStore(t, "").Load(t.Context(), c.path, c.name, cmp.Or(c.arch, "amd64"))
		if c.wantError != "" {
			wantError(t, err, c.wantError)
			continue
		}
		check(t, err)
		var names []string
		for _, image := range images {
			names = append(names, indexEntry(t, image).Annotations[containerdName])
		}
		if got := strings.Join(names, " "); got != c.want {
			t.Errorf("%+v gave %s", c, got)
		}
	}
}
