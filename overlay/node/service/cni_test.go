//go:build linux

package service

import (
	"errors"
	"os"
	"strings"
	"testing"

	"kiln/internal/layout"
)

func TestOthersCanAddCNIPlugins(t *testing.T) {
	root, data := t.TempDir(), "/var/lib/rancher/k3s"
	bin, dir := root+layout.K3sBinDir, root+"/var/lib/rancher/k3s/data/cni"
	err := errors.Join(os.MkdirAll(bin, 0o755), os.MkdirAll(dir, 0o755), os.Symlink("/gone", dir+"/bridge"))
	for _, file := range []string{bin + "/host-local", bin + "/bridge", bin + "/portmap", dir + "/portmap", dir + "/multus"} {
		err = errors.Join(err, os.WriteFile(file, nil, 0o755))
	}
	if err := errors.Join(err, linkPlugins(root, data), linkPlugins(root, data)); err != nil {
		t.Fatal(err)
	}
	entries, err := os.ReadDir(dir)
	var got []string
	for _, entry := range entries {
		target, _ := os.Readlink(dir + "/" + entry.Name())
		got = append(got, entry.Name()+":"+target)
	}
	const want = "bridge:/usr/lib/k3s/bin/bridge host-local:/usr/lib/k3s/bin/host-local multus: portmap:"
	if err != nil || strings.Join(got, " ") != want {
		t.Errorf("the folder holds %q, %v; want %s", got, err, want)
	}
	if path := searchPath(data); !strings.HasPrefix(root+path, dir+":") {
		t.Errorf("k3s looks for its plugins in %s", path)
	}
}
