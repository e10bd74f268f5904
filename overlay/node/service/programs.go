//go:build linux

package service

import (
	"errors"
	"os"

	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/internal/store"
	"kiln/k3s"
)

// linkPlugins fills the folder of CNI plugins as k3s's own launcher does. A plugin that somebody has put there stays.
func linkPlugins(root string, config *k3s.Config) error {
	d, dir := config.Distribution(), root+config.CNIDir()
	errs := []error{os.MkdirAll(dir, 0o755)}
	for _, name := range d.CNIPlugins {
		link, target := dir+"/"+name, d.BinDir+"/"+name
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

// dropUnpacked removes what the release launcher of another k3s version unpacked, as k3s never does.
func dropUnpacked(root string, config *k3s.Config, image *manifest.Manifest) error {
	stamp, version := root+layout.StateDir+"/k3s-version", image.K3s.Source+" "+image.K3s.Version+"\n"
	if old, _ := os.ReadFile(stamp); string(old) == version {
		return nil
	}
	var errs []error
	remove := func(dir string, match func(os.DirEntry) bool) {
		entries, _ := os.ReadDir(root + dir) // absent unless a launcher has run
		for _, entry := range entries {
			if match(entry) {
				errs = append(errs, os.RemoveAll(root+dir+"/"+entry.Name()))
			}
		}
	}
	remove(config.UnpackDir(), func(e os.DirEntry) bool { return k3s.IsUnpacked(e.Name()) })
	// Plugins that others have installed here are regular files.
	remove(config.CNIDir(), func(e os.DirEntry) bool { return e.Type() == os.ModeSymlink })
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return store.Write(stamp, []byte(version), 0o644)
}
