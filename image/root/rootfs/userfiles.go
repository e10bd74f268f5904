package rootfs

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"kiln/image/root/accounts"
	"kiln/image/root/tree"
	"kiln/internal/diag"
	"kiln/internal/layout"
)

// UserOrigin is the origin of what the spec's files supplies.
const UserOrigin = "files"

// clutter is what tools leave in a folder, and nobody means to put on a node.
var clutter = []string{".git", ".gitkeep", ".DS_Store", "Thumbs.db"}

// mountedOver are the folders in which a file of the image could never be seen.
var mountedOver = []string{
	"/dev", "/proc", "/run", "/sys", "/tmp", "/var/run", "/var/lock", layout.StateMount, layout.BootMount,
	layout.ConfigMount,
}

// privateKey matches a key as PEM, OpenSSH, PGP, PuTTY, age and WireGuard's config store it, also
// in JSON. A PEM label alone is no key: programs and scripts hold those.
var privateKey = regexp.MustCompile(`-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----` +
	`(\s|\\[rn])+([A-Za-z0-9+/]{16}|[\w-]+: )|` +
	`PuTTY-User-Key-File-\d: |AGE-SECRET-KEY-1[0-9A-Z]{58}|PrivateKey *= *[A-Za-z0-9+/]{43}=`)

// maxKeyFile is above any key with its chain of certificates. Larger files are not searched.
const maxKeyFile = 256 << 10

func (a *assembly) readUserFiles() error {
	if a.Spec.Files == "" {
		return nil
	}
	dir, err := filepath.EvalSymlinks(string(a.Spec.Files))
	if err == nil {
		err = filepath.WalkDir(dir, func(file string, d fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case file == dir && !d.IsDir():
				return fmt.Errorf("%s is not a folder", file)
			case file == dir:
				return nil
			case !slices.Contains(clutter, d.Name()):
				return a.readUserFile(dir, file, d)
			case d.IsDir():
				return fs.SkipDir
			}
			return nil
		})
	}
	if err != nil {
		return diag.Errorf(a.Spec.Places.At("files"), "cannot use files: %v", err)
	}
	return nil
}

// readUserFile keeps of a file's mode only what Git does, so that no umask or checkout changes the image.
func (a *assembly) readUserFile(dir, file string, d fs.DirEntry) error {
	relative, err := filepath.Rel(dir, file)
	if err != nil {
		return err
	}
	info, err := d.Info()
	if err != nil {
		return err
	}
	name := "/" + filepath.ToSlash(relative)
	e := tree.File(name, 0o644, tree.Section(file, 0, info.Size()), UserOrigin)
	switch {
	case d.IsDir():
		e = tree.Dir(name, 0o755, UserOrigin)
	case covers(mountedOver, name):
		return fmt.Errorf("a mount would hide %s on the node; move it, or make it with write_files", name)
	case d.Type() == fs.ModeSymlink:
		target, err := os.Readlink(file)
		if err != nil {
			return err
		}
		e = tree.Symlink(name, filepath.ToSlash(target), UserOrigin)
	case !d.Type().IsRegular():
		return fmt.Errorf("%s is not a file, folder or symbolic link; remove it", file)
	case info.Mode()&0o100 != 0:
		e.Mode = 0o755
	}
	if e.Mode.IsRegular() && info.Size() <= maxKeyFile {
		data, err := e.Content.ReadAll()
		if err != nil {
			return err
		}
		if privateKey.Match(data) {
			e.Mode &= 0o700
		}
	}
	if within(name, accounts.LoginHome) {
		e.UID, e.GID = layout.LoginID, layout.LoginID
	}
	a.userFiles = append(a.userFiles, e)
	return nil
}

// layUserFiles lets the user's files replace any other. A folder that is there stays as it is, so lib/
// does not replace the link /lib, and a file that replaces a private one is private too.
func (a *assembly) layUserFiles() error {
	for _, e := range a.userFiles {
		old, taken := a.Root.Lstat(e.Path)
		switch target, _ := a.Root.Stat(e.Path); {
		case e.Mode.IsDir() && target.Mode.IsDir():
			continue
		case e.Mode.IsRegular() && target.Mode.IsDir():
			return diag.Errorf(a.Spec.Places.At("files"),
				"files has a file at %s, where the image needs a folder; move it into the folder", e.Path)
		case taken && old.Mode.IsRegular() && e.Mode.IsRegular() && old.Mode&0o004 == 0:
			e.Mode, e.UID, e.GID = old.Mode.Perm(), old.UID, old.GID
		}
		if err := a.Root.Put(e); err != nil {
			return err
		}
	}
	return nil
}
