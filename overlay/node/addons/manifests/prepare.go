// Package manifests keeps k3s's manifests folder in step with an image's components and addons. k3s's
// deploy controller does all the applying and deleting.
//
// That controller makes an Addon object for each manifest file, named after the file, and deletes
// whatever leaves the file. A file that vanishes deletes nothing. So to remove an addon, this package
// leaves a tombstone: a file of the same name that holds only a comment. What depends on the state of
// the cluster, such as when k3s may see a tombstone, is for package addons to decide.
package manifests

import (
	"errors"
	"path/filepath"

	"kiln/internal/diag"
	"kiln/internal/manifest"
	"kiln/internal/store"
	"kiln/k3s"
	"kiln/overlay/node/preload"
)

// Config describes one start of k3s.
type Config struct {
	// Root stands before the paths of package layout. It is empty on a node.
	Root  string
	Image *manifest.Manifest
	K3s   *k3s.Config
	// Hold leaves the components and addons as they were, until the upgrade to this image has ended.
	Hold bool
	// MakeVolatile, unless nil, sees to it that a folder is empty after a reboot. The image that then
	// runs may be one that knows nothing of what kiln has put there.
	MakeVolatile func(dir string) error
}

// Prepare puts the manifests in place before k3s starts, with the charts and container images that
// they name. The diagnostics are warnings about files that users placed by hand. After an error all
// else has still been done, so k3s can start.
func Prepare(c Config) (diag.List, error) {
	last, err := c.loadRecord()
	s := preparer{Config: c, last: last, next: last}
	// It does without a damaged record: kiln's files are marked, and package addons finds what is left.
	if store.UnlessMissing(err) != nil {
		s.warnings.Warnf(diag.Pos{File: s.recordFile()}, "cannot read the record of addons, so a new one is made: %v", err)
	}
	err = preload.Link(preload.Config{Root: c.Root, K3s: c.K3s}, &s.next.ImportSettings)
	if c.K3s.Role == k3s.Server {
		err = errors.Join(err, s.copyCharts(), s.placeAll())
	}
	return s.warnings, errors.Join(err, s.writeRecord(s.next))
}

// preparer is one run of Prepare.
type preparer struct {
	Config
	last, next record
	warnings   diag.List
}

func (c Config) inImage(elems ...string) string {
	return filepath.Join(c.Root, filepath.Join(elems...))
}
