package seed

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
)

// Folders in k3s's manifests folder. Tombstones sort last, so that a renamed addon takes over its
// objects before the old name would delete them.
const (
	addonFolder     = "kiln"
	tombstoneFolder = "zz-kiln-removed"
	// holdFolder has .skip files, each of which hides from k3s the files of its name in any folder.
	holdFolder = "zz-kiln-held"
)

const (
	// marker opens each file that kiln writes. No user's file is ever changed or removed.
	marker    = "# Written by kiln, which replaces or removes this file.\n"
	tombstone = marker + "# It is empty so that k3s deletes what it once held.\n"
)

func addonPath(name string) string     { return path.Join(addonFolder, name+".yaml") }
func tombstonePath(name string) string { return path.Join(tombstoneFolder, name+".yaml") }
func holdPath(rel string) string       { return path.Join(holdFolder, path.Base(rel)+".skip") }

// duePath is that of a tombstone which k3s does not see yet.
func duePath(name string) string { return path.Join(tombstoneFolder, name+".due") }
func isDue(rel string) bool      { return path.Ext(rel) == ".due" }

// folder is what k3s's manifests folder holds, by relative path.
type folder struct {
	marked, unmarked []string
	// staged are files that an official binary wrote. Only Prepare tells them from the unmarked.
	staged []string
	// skips are the file names that a user's .skip file hides from k3s, and holds are kiln's .skip files.
	skips, holds []string
	// graves are the tombstones, due ones too, by the name of their Addon.
	graves map[string][]string
}

func (c Config) scanFolder() (folder, error) {
	found := folder{graves: map[string][]string{}}
	err := c.scanInto(&found, ".", true)
	return found, unlessMissing(err)
}

// scanInto follows links to folders one level deep, as k3s does.
func (c Config) scanInto(found *folder, dir string, follow bool) error {
	return fs.WalkDir(os.DirFS(c.manifestPath("")), dir, func(rel string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		if info, err := os.Stat(c.manifestPath(rel)); err == nil && info.IsDir() && follow {
			return c.scanInto(found, rel, false)
		}
		name, isSkip := strings.CutSuffix(d.Name(), ".skip")
		switch {
		case path.Dir(rel) == holdFolder:
			found.holds = append(found.holds, rel)
		case path.Dir(rel) == tombstoneFolder && isMarked(c.manifestPath(rel)):
			found.graves[addonName(rel)] = append(found.graves[addonName(rel)], rel)
		case isSkip:
			found.skips = append(found.skips, name)
		case !isManifest(name):
		case d.Type().IsRegular() && isMarked(c.manifestPath(rel)):
			found.marked = append(found.marked, rel)
		default:
			found.unmarked = append(found.unmarked, rel)
		}
		return nil
	})
}

func isManifest(name string) bool {
	return !strings.HasPrefix(name, ".") && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(name)))
}

func isMarked(name string) bool {
	f, err := os.Open(name)
	if err != nil {
		return false
	}
	defer f.Close()
	start := make([]byte, len(marker))
	_, err = io.ReadFull(f, start)
	return err == nil && string(start) == marker
}

// rival returns the file among others that shares an Addon object with name, or "".
func rival(name string, others []string) string {
	if i := slices.IndexFunc(others, func(other string) bool { return addonName(other) == name }); i >= 0 {
		return others[i]
	}
	return ""
}

// disables reports whether k3s, under its disable setting, uninstalls and deletes a manifest.
func (c Config) disables(rel string) bool {
	disabled := c.items("disable")
	if c.isOn("disable-cloud-controller") && slices.Contains(disabled, "servicelb") {
		disabled = append(disabled, "ccm")
	}
	return slices.ContainsFunc(disabled, func(item string) bool {
		return item == stem(rel) || strings.HasPrefix(rel, item+"/")
	})
}

func stem(rel string) string { return strings.TrimSuffix(path.Base(rel), path.Ext(rel)) }

// withdraw removes those of some files that are kiln's.
func (c Config) withdraw(rels ...string) error {
	var errs []error
	for _, rel := range rels {
		if isMarked(c.manifestPath(rel)) {
			errs = append(errs, removeFile(c.manifestPath(rel)))
		}
	}
	return errors.Join(errs...)
}
