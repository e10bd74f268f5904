package manifests

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"kiln/internal/store"
	"kiln/k3s"
)

// Folders in k3s's manifests folder. Tombstones sort last, so that a renamed addon takes over its
// objects before the old name would delete them.
const (
	addonFolder     = "kiln"
	tombstoneFolder = "zz-kiln-removed"
	// holdFolder has .skip files, each of which hides from k3s the files of its name in any folder.
	holdFolder = "zz-kiln-held"
)

// marker opens each file that kiln writes. No user's file is ever changed or removed.
const marker = "# Written by kiln, which replaces or removes this file.\n"

// AddonPath returns where an addon's file lies in the folder.
func AddonPath(name string) string { return path.Join(addonFolder, name+".yaml") }

func holdPath(rel string) string { return path.Join(holdFolder, path.Base(rel)+".skip") }

// Listing is what k3s's manifests folder holds, by relative path.
type Listing struct {
	// Marked are kiln's manifests, and unmarked all others.
	Marked, unmarked []string
	// staged are files that an official binary wrote. Only Prepare tells them from the unmarked.
	staged []string
	// skips are the file names that a user's .skip file hides from k3s, and holds are kiln's .skip files.
	skips, holds []string
	// Tombstones holds those, due ones too, by the name of their Addon.
	Tombstones map[string][]string
}

// UserFile returns the hand-placed file that k3s would track under an Addon's name, or "".
func (l Listing) UserFile(name string) string {
	if i := slices.IndexFunc(l.unmarked, func(rel string) bool { return k3s.AddonName(rel) == name }); i >= 0 {
		return l.unmarked[i]
	}
	return ""
}

// Path returns the place of a file in the folder.
func (c Config) Path(rel string) string { return filepath.Join(c.K3s.ManifestsDir(), rel) }

// Scan lists the folder.
func (c Config) Scan() (Listing, error) {
	found := Listing{Tombstones: map[string][]string{}}
	err := c.scanInto(&found, ".", true)
	return found, store.UnlessMissing(err)
}

// scanInto follows links to folders one level deep, as k3s does.
func (c Config) scanInto(found *Listing, dir string, follow bool) error {
	return fs.WalkDir(os.DirFS(c.Path("")), dir, func(rel string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		if info, err := os.Stat(c.Path(rel)); err == nil && info.IsDir() && follow {
			return c.scanInto(found, rel, false)
		}
		name, isSkip := strings.CutSuffix(d.Name(), ".skip")
		switch {
		case path.Dir(rel) == holdFolder:
			found.holds = append(found.holds, rel)
		case path.Dir(rel) == tombstoneFolder && isMarked(c.Path(rel)):
			found.Tombstones[k3s.AddonName(rel)] = append(found.Tombstones[k3s.AddonName(rel)], rel)
		case isSkip:
			found.skips = append(found.skips, name)
		case !k3s.IsManifest(name):
		case d.Type().IsRegular() && isMarked(c.Path(rel)):
			found.Marked = append(found.Marked, rel)
		default:
			found.unmarked = append(found.unmarked, rel)
		}
		return nil
	})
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

func stem(rel string) string { return strings.TrimSuffix(path.Base(rel), path.Ext(rel)) }

// Withdraw removes those of some files that are kiln's.
func (c Config) Withdraw(rels ...string) error {
	var errs []error
	for _, rel := range rels {
		if isMarked(c.Path(rel)) {
			errs = append(errs, store.UnlessMissing(os.Remove(c.Path(rel))))
		}
	}
	return errors.Join(errs...)
}

func moveFile(from, to string) error {
	if err := store.MakePrivateDir(filepath.Dir(to)); err != nil {
		return err
	}
	return os.Rename(from, to)
}

// Offer writes a file, unless a hand-placed one has come to have its name since Prepare ran.
func (c Config) Offer(rel string, content []byte) error {
	found, err := c.Scan()
	if err != nil {
		return err
	}
	if other := found.UserFile(k3s.AddonName(rel)); other != "" {
		return fmt.Errorf("%s has the same name; rename it", c.Path(other))
	}
	return write(c.Path(rel), content)
}

// write leaves a file that holds data already. The temporary file's name starts with a dot, so k3s
// passes over it.
func write(name string, data []byte) error {
	if err := store.MakePrivateDir(filepath.Dir(name)); err != nil {
		return err
	}
	return store.Write(name, data, 0o600)
}

// Touch makes k3s look at a file. It applies it if the Addon has another checksum.
func (c Config) Touch(rel string) error { return os.Chtimes(c.Path(rel), time.Time{}, time.Now()) }

// Missing stands for the checksum of a file that cannot be read.
const Missing = "missing"

// ChecksumOf returns what an Addon holds once k3s has applied a file.
func (c Config) ChecksumOf(rel string) string {
	data, err := os.ReadFile(c.Path(rel))
	if err != nil {
		return Missing
	}
	return store.Checksum(data)
}
