//go:build linux

// Package configpart keeps the config partition mounted read-only, but for the moment of a write.
package configpart

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/overlay/node/host"
)

// LastBootName is the file that holds the node's last report as text.
const LastBootName = "last-boot.txt"

const (
	mountFlags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_NOATIME
	// The config holds secrets, and FAT has no modes of its own.
	mountOptions = "fmask=0177,dmask=0077,utf8"
	// asideMount is the partition's place on a node that reads its config from the encrypted state.
	asideMount = layout.RunDir + "/config-partition"
)

// Partition is a config partition. With no Device it is a plain folder.
type Partition struct{ Device, Dir string }

// Of returns the partition of the node below root.
func Of(root string, boot layout.Boot) Partition {
	if boot.Sealed() {
		return Partition{boot.ConfigDevice, root + asideMount}
	}
	return Partition{boot.ConfigDevice, root + layout.ConfigMount}
}

// Mount mounts the partition read-only, so that a power cut cannot damage it.
func (p Partition) Mount() error {
	if p.Device == "" || (host.Linux{}).Mounted(p.Dir) {
		return nil
	}
	err := os.MkdirAll(p.Dir, 0o700)
	if err == nil {
		err = unix.Mount(p.Device, p.Dir, "vfat", mountFlags|unix.MS_RDONLY, mountOptions)
	}
	if err != nil {
		return fmt.Errorf("cannot mount the config partition %s: %w; repair it, or format it as FAT, and reboot",
			p.Device, err)
	}
	return nil
}

// Substitute mounts a folder where the partition would be.
func Substitute(dir string) error {
	if err := store.MakePrivateDir(dir); err != nil || (host.Linux{}).Mounted(layout.ConfigMount) {
		return err
	}
	return unix.Mount(dir, layout.ConfigMount, "", unix.MS_BIND, "")
}

// edit runs a change, which must fail with EROFS before it has done anything if the partition is read-only.
func (p Partition) edit(change func() error) error {
	if err := p.Mount(); err != nil {
		return err
	}
	// Somebody who is editing has made the partition writable, and it stays so.
	if err := change(); !errors.Is(err, unix.EROFS) {
		return err
	}
	remount := func(flags uintptr) error {
		return unix.Mount(p.Device, p.Dir, "", unix.MS_REMOUNT|mountFlags|flags, "")
	}
	if err := remount(0); err != nil {
		return err
	}
	return errors.Join(change(), remount(unix.MS_RDONLY))
}

// Write writes a file.
func (p Partition) Write(name string, content []byte) error {
	file := filepath.Join(p.Dir, name)
	if p.Device == "" {
		return errors.Join(store.MakePrivateDir(p.Dir), store.Write(file, content, 0o600))
	}
	return p.edit(func() error {
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
			return err
		}
		return overwrite(file, os.O_CREATE|os.O_TRUNC, content)
	})
}

func overwrite(file string, flags int, content []byte) error {
	f, err := os.OpenFile(file, os.O_WRONLY|flags, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	return errors.Join(err, f.Sync(), f.Close())
}

// Remove removes a file.
func (p Partition) Remove(name string) error {
	return p.edit(func() error { return os.Remove(filepath.Join(p.Dir, name)) })
}

// Erase fills files with zeros, and then removes them. So a power cut that loses their clusters loses no secret there.
func (p Partition) Erase(names ...string) error {
	return p.edit(func() error {
		for _, name := range names {
			file := filepath.Join(p.Dir, name)
			info, err := os.Stat(file)
			if err == nil {
				err = overwrite(file, 0, make([]byte, info.Size()))
			}
			if err == nil {
				err = os.Remove(file)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
