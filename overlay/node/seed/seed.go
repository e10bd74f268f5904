// Package seed puts an image's container images, components and addons where k3s finds them, and
// looks after them while k3s runs. k3s's deploy controller does all the applying and deleting.
//
// That controller makes an Addon object for each manifest file, named after the file, and deletes
// whatever leaves the file. A file that vanishes deletes nothing. So to remove an addon, this
// package leaves a tombstone: a file of the same name that holds only a comment. Helm
// releases are the exception, and are uninstalled by this package.
package seed

import (
	"errors"
	"path/filepath"
	"strconv"
	"strings"

	"kiln/internal/diag"
	"kiln/internal/manifest"
)

// Config describes one start of k3s.
type Config struct {
	// Root stands before the paths of package layout. It is empty on a node.
	Root     string
	Manifest *manifest.Manifest
	Server   bool
	NodeName string
	// DataDir is k3s's data folder, as k3s names it.
	DataDir string
	// Settings maps k3s's long flag names to their values, files and command line together.
	// The items of "disable" say which components and addons are disabled.
	Settings map[string][]string
	// Written are the files that the config writes in k3s's manifests folder, by their paths below it.
	Written []string
	// Hold leaves the components and addons as they were, until the upgrade to this image has ended.
	Hold bool
	// MakeVolatile, unless nil, sees to it that a folder is empty after a reboot. The image that then
	// runs may be one that knows nothing of what kiln has put there.
	MakeVolatile func(dir string) error
}

// Prepare sets up k3s's data folder before k3s starts. The diagnostics are warnings about files
// that users placed by hand. After an error all else has still been done, so k3s can start.
func Prepare(c Config) (diag.List, error) {
	s := seeder{Config: c}
	s.last = s.readRecord()
	s.next = s.last
	err := s.linkImages()
	if c.Server {
		err = errors.Join(err, s.copyCharts(), s.seedManifests())
	}
	return s.warnings, errors.Join(err, s.writeRecord(s.next))
}

// seeder is one run of Prepare.
type seeder struct {
	Config
	last, next record
	warnings   diag.List
}

func (c Config) inImage(elems ...string) string {
	return filepath.Join(c.Root, filepath.Join(elems...))
}

const manifestsFolder = "/server/manifests/"

// manifestPath returns the place of a file in k3s's manifests folder.
func (c Config) manifestPath(rel string) string {
	return filepath.Join(c.DataDir, manifestsFolder, rel)
}

// setting returns a flag's last value, or fallback if it has none.
func (c Config) setting(name, fallback string) string {
	if values := c.Settings[name]; len(values) > 0 && values[len(values)-1] != "" {
		return values[len(values)-1]
	}
	return fallback
}

func (c Config) isOn(name string) bool {
	on, err := strconv.ParseBool(c.setting(name, "false"))
	return err == nil && on
}

// items returns the values of a flag that k3s splits at commas.
func (c Config) items(name string) []string {
	var items []string
	for item := range strings.SplitSeq(strings.Join(c.Settings[name], ","), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}
