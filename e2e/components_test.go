//go:build e2e

package e2e

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"kiln/internal/layout"
)

// componentMarks matches text that only the components' manifests and programs hold.
const componentMarks = `coredns/coredns/coremain|k8s-app: kube-dns|rancher\.io/local-path|` +
	`sigs\.k8s\.io/metrics-server/cmd|k8s-app: metrics-server|handler: nvidia|name: traefik|BusyBox v1`

func TestOmittedComponentsAreNotOnTheDisk(t *testing.T) {
	marks := func(image string) []string {
		out, _ := tryCommand("env", "LC_ALL=C", "grep", "-aoE", componentMarks, image) // status 1 is no match
		return slices.Compact(slices.Sorted(strings.Lines(out)))
	}
	if found := marks(quickstart(t, "vm-amd64")); len(found) < 5 {
		t.Fatalf("the quick start holds only %q, so the search would prove nothing", found)
	}
	image := build(t, map[string]string{"kiln.yaml": "name: bare\nk3s: {source: build}\ncomponents: []\n"})
	if found := marks(image); len(found) > 0 {
		t.Errorf("the disk holds %q", found)
	}
	root := extractRoot(t, image)
	named := regexp.MustCompile(`(?m)^.*(coredns|local-(path|storage)|metrics-server|traefik|klipper|runtimes|busybox).*$`)
	// AppArmor brings a profile for Debian's own busybox.
	listing := command(t, "find", root, "!", "-path", "*/apparmor.d/busybox", "-printf", `%P\n`)
	if files := named.FindAllString(listing, -1); len(files) > 0 {
		t.Errorf("the root holds %q", files)
	}
	archives, _ := filepath.Glob(filepath.Join(root, layout.ImagesDir, "*"))
	if len(archives) != 1 {
		t.Fatalf("the image archives are %q, want that of pause alone", archives)
	}
	check(t, holds("kiln.local/pause:")(tryCommand("tar", "-xOf", archives[0], "index.json")))
}
