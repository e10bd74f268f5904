//go:build linux

// Package bootpart changes what a node boots. FAT has no journal, so every change either adds a
// file that nothing names yet, or overwrites a few bytes within one sector.
package bootpart

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"kiln/internal/efivar"
	"kiln/internal/layout"
)

// unfinished ends the name of a file that is being written.
const unfinished = ".part"

var entryName = regexp.MustCompile(`kiln-[0-9a-f]{16}`)

// Partition is a mounted boot partition.
type Partition struct {
	Dir       string
	Variables efivar.Dir
	// BIOS means that the next boot is GRUB's.
	BIOS bool
	// Step, if it is set, is called after each write that has reached the disk.
	Step func(what string)
}

// Access mounts a boot partition for as long as work takes.
type Access func(work func(Partition) error) error

// Writable gives access to the boot partition on a device.
func Writable(device string) Access {
	return func(work func(Partition) error) error { return use(device, 0, work) }
}

// ReadOnly gives access that leaves the partition as it is, even at a power cut.
func ReadOnly(device string) Access {
	return func(work func(Partition) error) error { return use(device, unix.MS_RDONLY, work) }
}

func use(device string, flags uintptr, work func(Partition) error) error {
	dir, err := os.MkdirTemp(layout.RunDir, "boot-")
	if err != nil {
		return err
	}
	defer os.Remove(dir)
	flags |= unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_NOATIME
	if err := unix.Mount(device, dir, "vfat", flags, "umask=0077,shortname=winnt"); err != nil {
		return fmt.Errorf("cannot mount the boot partition %s: %w", device, err)
	}
	err = work(Partition{Dir: dir, Variables: efivar.Machine, BIOS: layout.UnderBIOS()})
	return errors.Join(err, unix.Unmount(dir, unix.MNT_DETACH))
}

func (p Partition) path(names ...string) string { return filepath.Join(p.Dir, path.Join(names...)) }

func (p Partition) has(name string) bool {
	_, err := os.Stat(p.path(name))
	return err == nil
}

func (p Partition) isPi() bool { return !p.has(layout.LoaderConfig) && p.has(layout.PiConfig) }

// selector is the file that names the default entry.
func (p Partition) selector() string {
	if p.isPi() {
		return layout.PiConfig
	}
	return layout.LoaderConfig
}

// settle brings all changes to the disk.
func (p Partition) settle(what string) error {
	dir, err := os.Open(p.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Syncfs(int(dir.Fd())); err != nil {
		return fmt.Errorf("cannot write to the boot partition: %w", err)
	}
	if p.Step != nil {
		p.Step(what)
	}
	return nil
}

var defaultLine = regexp.MustCompile(`(?m)^\W*?(?:default\s+|os_prefix=)(` + entryName.String() + `)`)

// Default returns the entry that the machine boots unless it is told otherwise, and where the selector names it.
func (p Partition) Default() (entry string, offset int64, _ error) {
	text, err := os.ReadFile(p.path(p.selector()))
	if err != nil {
		return "", 0, err
	}
	for _, at := range defaultLine.FindAllSubmatchIndex(text, -1) {
		if !strings.Contains(string(text[at[0]:at[2]]), "#") {
			return string(text[at[2]:at[3]]), int64(at[2]), nil
		}
	}
	return "", 0, fmt.Errorf("%s on the boot partition names no kiln entry; put back its first line", p.selector())
}

// setDefault makes an entry the default, with nothing to overrule it.
func (p Partition) setDefault(entry string) error {
	if err := p.selectEntry(entry); err != nil {
		return err
	}
	return p.dropFallback()
}

func (p Partition) selectEntry(entry string) error {
	old, offset, err := p.Default()
	if err != nil || old == entry {
		return err
	}
	if !p.has(layout.UKIPath(entry)) && !p.has(entry) {
		return fmt.Errorf("the boot partition has no entry %s", entry)
	}
	f, err := os.OpenFile(p.path(p.selector()), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteAt([]byte(entry), offset)
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	return p.settle("set the default")
}

// Prune makes an entry the default and the only one.
func (p Partition) Prune(keep string) error {
	if err := p.setDefault(keep); err != nil {
		return err
	}
	if err := os.RemoveAll(p.path(layout.TrialEntry)); err != nil {
		return err
	}
	err := fs.WalkDir(os.DirFS(p.Dir), ".", func(name string, e fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if owner := Owner(name); !strings.HasSuffix(name, unfinished) && (owner == "" || owner == keep) {
			return nil
		}
		if err := os.RemoveAll(p.path(name)); err != nil || !e.IsDir() {
			return err
		}
		return fs.SkipDir
	})
	if err != nil {
		return err
	}
	return p.settle("remove old entries")
}

// Owner returns the entry that a path belongs to, or "" for one that all entries share.
func Owner(name string) string {
	entry := entryName.FindString(name)
	if entry != "" && (name == layout.UKIPath(entry) || name == entry || strings.HasPrefix(name, entry+"/")) {
		return entry
	}
	return ""
}

// File is a file to put on the partition.
type File struct {
	Path    string
	Content *io.SectionReader
}

// Add writes the files that belong to an entry. The entry appears whole or not at all.
func (p Partition) Add(entry string, files []File) error {
	whole := layout.UKIPath(entry)
	if p.isPi() {
		whole = entry
	}
	for _, f := range files {
		if rest, own := strings.CutPrefix(f.Path, whole); own {
			if err := p.write(whole+unfinished+rest, f.Content); err != nil {
				return err
			}
		}
	}
	if !p.has(whole + unfinished) {
		return errors.New("the update has nothing that this machine's loader could boot")
	}
	return p.finish(whole)
}

func (p Partition) write(name string, content io.Reader) error {
	if err := os.MkdirAll(p.path(path.Dir(name)), 0o700); err != nil {
		return err
	}
	f, err := os.Create(p.path(name))
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	if err := errors.Join(err, f.Close()); err != nil {
		return fmt.Errorf("cannot write %s to the boot partition: %w", name, err)
	}
	return nil
}

// finish gives unfinished files their names, once their content is on the disk.
func (p Partition) finish(names ...string) error {
	if err := p.settle("write " + names[0]); err != nil {
		return err
	}
	for _, name := range names {
		if err := os.Rename(p.path(name+unfinished), p.path(name)); err != nil {
			return err
		}
	}
	return p.settle("name " + names[0])
}

func (p Partition) put(name, text string) error {
	if err := p.write(name+unfinished, strings.NewReader(text)); err != nil {
		return err
	}
	return p.finish(name)
}

// Files returns the paths of all files.
func (p Partition) Files() (paths []string) {
	_ = fs.WalkDir(os.DirFS(p.Dir), ".", func(name string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() {
			paths = append(paths, p.path(name))
		}
		return nil // what cannot be read is left out
	})
	return paths
}
