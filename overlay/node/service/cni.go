//go:build linux

package service

import (
	"errors"
	"os"

	"kiln/internal/layout"
)

// cniPlugins are those that k3s may ship.
var cniPlugins = []string{"bandwidth", "bridge", "firewall", "flannel", "host-local", "loopback", "portmap"}

// cniDir is where k3s's docs tell Multus, Istio and the like to put their plugins.
func cniDir(dataDir string) string { return dataDir + "/data/cni" }

// searchPath is k3s's PATH. k3s gives containerd the folder in which it first finds host-local.
func searchPath(dataDir string) string {
	return cniDir(dataDir) + ":" + layout.K3sBinDir + ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:" +
		layout.K3sBinDir + "/aux"
}

// linkPlugins fills cniDir as k3s's own launcher does. A plugin that somebody has put there stays.
func linkPlugins(root, dataDir string) error {
	dir := root + cniDir(dataDir)
	errs := []error{os.MkdirAll(dir, 0o755)}
	for _, name := range cniPlugins {
		link, target := dir+"/"+name, layout.K3sBinDir+"/"+name
		if _, err := os.Stat(root + target); err != nil {
			continue
		}
		if old, err := os.Readlink(link); err == nil && old != target {
			errs = append(errs, os.Remove(link))
		}
		if err := os.Symlink(target, link); !errors.Is(err, os.ErrExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
