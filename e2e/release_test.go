//go:build e2e

package e2e

import (
	"compress/gzip"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"kiln/e2e/componenttest"
	"kiln/e2e/k3stest"
	"kiln/e2e/registrytest"
	"kiln/image/input/registry"
	"kiln/internal/layout"
	"kiln/k3s"
	"kiln/k3s/recipe"
)

const officialVersion = "v1.35.1+k3s1"

// official is k3s packaged as its own scripts do it: with its manifests inside, and its images
// under Rancher's names.
type official struct {
	t *testing.T
	// source is a copy of k3s's module, and data the folder that holds bin.
	source, data string
	list         []string
	images       map[string]v1.Image
}

func packageOfficial(t *testing.T) official {
	root, source := strings.TrimSuffix(k3stest.Binary(t), k3s.K3s.Program()), recipe.K3s().Modules[0]
	o := official{t: t, source: t.TempDir(), data: t.TempDir(), images: map[string]v1.Image{}}
	module := source.Path + "@" + source.Version
	o.shell(`cp -r --no-preserve=mode "$(go list -m -f '{{.Dir}}' "$1")"/. "$SOURCE"; cp -a "$2" bin
		cp -r "$SOURCE"/manifests/* "$SOURCE/pkg/deploy/embed/"
		for name in agent server token etcd-snapshot secrets-encrypt certificate completion; do ln -s k3s bin/k3s-$name; done
		install "$SOURCE/contrib/util/check-config.sh" bin/check-config
		rm bin/k3s`, module, filepath.Join(root, k3s.K3s.BinDir))
	manifest, err := os.ReadFile(filepath.Join(o.source, recipe.ManifestsDir, "traefik.yaml"))
	check(t, err)
	for _, chart := range regexp.MustCompile(`charts/(.*\.tgz)`).FindAllStringSubmatch(string(manifest), -1) {
		writeFiles(t, o.source, map[string]string{"pkg/static/embed/" + chart[0]: string(componenttest.Chart(t, chart[1]))})
	}
	o.compile("./cmd/server", "bin/k3s")
	o.shell(`cd bin
		find . -type f ! -name '.*' -printf '%P\n' | xargs sha256sum > .sha256sums
		find . -type l -printf '%P %l\n' > .links`)
	// This spares a build of the quick start. Another test may have made it already.
	_ = os.Symlink(k3stest.Binary(t), kubectlProgram())

	list, err := os.ReadFile(filepath.Join(o.source, recipe.ImageList))
	check(t, err)
	o.list = strings.Fields(string(list))
	for _, listed := range o.list {
		o.images[listed] = standIn(t, root, listed)
	}
	return o
}

// standIn returns the quick start's own image for an official one, or one of componenttest, or else
// one that holds its name.
func standIn(t *testing.T, root, listed string) v1.Image {
	switch registry.BaseName(listed) {
	case "klipper-helm":
		return componenttest.HelmJob(t)
	case "klipper-lb":
		return componenttest.LoadBalancer(t)
	case "mirrored-library-traefik":
		return componenttest.Traefik(t)
	}
	for _, own := range recipe.Images() {
		base, _, _ := strings.Cut(filepath.Base(own.Name), ":")
		files, _ := filepath.Glob(filepath.Join(root, layout.ImagesDir, base+"-*.tar"))
		if len(files) == 1 && strings.Contains(listed, "/"+own.Replaces+":") {
			image, err := tarball.ImageFromPath(files[0], nil)
			check(t, err)
			return image
		}
	}
	return registrytest.Image(t, "amd64", registrytest.Files{"name": listed})
}

func (o official) shell(script string, args ...string) {
	o.t.Helper()
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	// With the user's GOFLAGS, which kiln ignores, Go would compile all of Kubernetes again.
	cmd.Dir, cmd.Env = o.data, append(os.Environ(), "SOURCE="+o.source, "CGO_ENABLED=1", "GOFLAGS=-mod=mod")
	if out, err := cmd.CombinedOutput(); err != nil {
		o.t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

// compile uses the recipe's settings, but for no_stage, so that only k3s's own packages are compiled anew.
func (o official) compile(pkg, file string) {
	k3s := recipe.K3s()
	ldflags := "-s -w -X " + k3s.GoVersionVar + "=" + strings.TrimSpace(command(o.t, "go", "env", "GOVERSION"))
	for _, variable := range slices.Sorted(maps.Keys(k3s.Vars)) {
		ldflags += " -X " + variable + "=" + strings.ReplaceAll(k3s.Vars[variable], recipe.Version, officialVersion)
	}
	tags := strings.Join(slices.DeleteFunc(k3s.Tags, func(tag string) bool { return tag == "no_stage" }), ",")
	// Go links again only if this file is out of date.
	kept, err := filepath.Abs(filepath.Join("../.tools/official", pkg))
	check(o.t, err)
	flags := append(k3s.CompilerFlags(), "-trimpath", "-buildvcs=false", "-tags", tags, "-ldflags", ldflags)
	o.shell(`go build -C "$SOURCE" "$@"`, append(flags, "-o", kept, pkg)...)
	o.shell(`cp "$1" "$2"`, kept, file)
}

// publish puts the release on a loopback server.
func (o official) publish(server *registrytest.Server) {
	o.shell("tar -c bin | gzip -1 > layer.tar.gz")
	layer, err := tarball.LayerFromFile(filepath.Join(o.data, "layer.tar.gz"))
	check(o.t, err)
	k3s, err := mutate.AppendLayers(registrytest.Image(o.t, "amd64"), layer)
	check(o.t, err)
	other := registrytest.Image(o.t, "arm64")
	server.Push("rancher/k3s:"+strings.ReplaceAll(officialVersion, "+", "-"), registrytest.Index(o.t, other, k3s))
	for listed, image := range o.images {
		server.Push(strings.TrimPrefix(listed, "docker.io/"), registrytest.Index(o.t, other, image))
	}
	server.Release(officialVersion, o.list...)
}

// assets makes the self-extracting binary and the air-gap archive, and returns their paths.
func (o official) assets() (binary, airgap string) {
	o.shell(`tar -c ./bin | zstd -q -1 -o data.tar.zst
		mv data.tar.zst "$SOURCE/pkg/data/embed/$(sha256sum data.tar.zst | cut -c1-64).tar.zst"`)
	o.compile("./cmd/k3s", "k3s")
	images := map[name.Reference]v1.Image{}
	for listed, image := range o.images {
		tag, err := name.NewTag(strings.TrimPrefix(listed, "docker.io/"))
		check(o.t, err)
		images[tag] = image
	}
	check(o.t, tarball.MultiRefWriteToFile(filepath.Join(o.data, "airgap.tar"), images))
	o.shell("zstd -q -1 --long=25 --rm airgap.tar")
	return filepath.Join(o.data, "k3s"), filepath.Join(o.data, "airgap.tar.zst")
}

const (
	officialSpec = "name: official\nversion: 1.0.0\nboards: [vm-amd64]\n"
	mirrorsSpec  = "mirrors: {k3s: %[1]q, docker.io: %[1]q}\n"
)

// TestOfficialK3s boots the two sources whose k3s carries the manifests of all components.
func TestOfficialK3s(t *testing.T) {
	o := packageOfficial(t)
	t.Run("release", func(t *testing.T) {
		o.t = t
		o.runComponents()
	})
	t.Run("file", func(t *testing.T) {
		o.t = t
		binary, airgap := o.assets()
		source := fmt.Sprintf("k3s: {source: file, path: %q, airgap: %q}\n", binary, airgap)
		image := build(t, map[string]string{"kiln.yaml": officialSpec + "components: [coredns]\n" + source})
		wantArchives(t, extractRoot(t, image), "mirrored-coredns-coredns mirrored-pause")
		bootOfficial(t, image)
	})
}

// TestCompiledK3sTakesOfficialParts checks on disk the components that source: build does not compile.
func TestCompiledK3sTakesOfficialParts(t *testing.T) {
	server := registrytest.Start(t)
	for _, image := range []string{
		"klipper-helm:v0.9.14-build20260210", "klipper-lb:v0.4.14", "mirrored-library-traefik:3.6.7",
	} {
		server.Push("rancher/"+image, registrytest.Marked(t, image))
	}
	server.Break(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasPrefix(r.URL.Path, "/k3s-charts/assets/traefik") {
			check(t, gzip.NewWriter(w).Close())
			return
		}
		next.ServeHTTP(w, r)
	})
	root := extractRoot(t, build(t, map[string]string{
		"kiln.yaml": officialSpec + fmt.Sprintf(mirrorsSpec, server.URL) +
			"k3s: {source: build}\ncomponents: [traefik, servicelb, helm-controller]\n",
	}))
	wantArchives(t, root, "klipper-helm klipper-lb mirrored-library-traefik pause")
	for dir, want := range map[string]string{
		layout.ChartsDir:   "traefik-38.0.201+up38.0.2.tgz\ntraefik-crd-38.0.201+up38.0.2.tgz\n",
		layout.PackagedDir: "ccm.yaml\nrolebindings.yaml\ntraefik.yaml\n",
	} {
		if got := command(t, "ls", filepath.Join(root, dir)); got != want {
			t.Errorf("%s holds\n%swant\n%s", dir, got, want)
		}
	}
}

func wantArchives(t *testing.T, root, want string) {
	t.Helper()
	files := command(t, "ls", filepath.Join(root, layout.ImagesDir))
	if got := strings.TrimSpace(regexp.MustCompile(`-\w+\.tar\n`).ReplaceAllString(files, " ")); got != want {
		t.Errorf("the disk holds the archives of %s, want %s", got, want)
	}
}

func bootOfficial(t *testing.T, image string) {
	n := boot(t, machine{Image: image})
	c := n.cluster()
	c.await("kubelet's version", officialVersion, "get", "nodes")
	c.await("CoreDNS runs from its official name", "docker.io/rancher/mirrored-coredns-coredns",
		"get", "pods", "-n", "kube-system", "-o",
		"jsonpath={.items[*].status.containerStatuses[?(@.started==true)].image}")
	got := c.kubectl("get", "deployments,runtimeclasses,storageclasses", "-A", "-o", "name")
	if got != "deployment.apps/coredns" {
		t.Errorf("the cluster holds\n%s\nwant only CoreDNS", got)
	}
	check(t, holds("kube-system")(n.try("k3s kubectl get namespaces")))
	check(t, holds("mirrored-pause")(n.try("sudo crictl images")))
}
