//go:build linux

package service

import (
	"errors"
	"os"
	"strings"
	"testing"

	"kiln/k3s"
)

func TestOthersCanAddCNIPlugins(t *testing.T) {
	root, c := t.TempDir(), config("")
	bin, dir := root+k3s.K3s.BinDir, root+"/var/lib/rancher/k3s/data/cni"
	err := errors.Join(os.MkdirAll(bin, 0o755), os.MkdirAll(dir, 0o755), os.Symlink("/gone", dir+"/bridge"))
	files := []string{bin + "/host-local", bin + "/bridge", bin + "/portmap", dir + "/portmap", dir + "/multus"}
	for _, file := range files {
		err = errors.Join(err, os.WriteFile(file, nil, 0o755))
	}
	if err := errors.Join(err, linkPlugins(root, c), linkPlugins(root, c)); err != nil {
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
	if path := c.Launch("/run", "n1", nil).Env["PATH"]; !strings.HasPrefix(root+path, dir+":") {
		t.Errorf("k3s looks for its plugins in %s", path)
	}
}
