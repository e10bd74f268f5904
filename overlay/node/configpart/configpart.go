//go:build linux

// Package configpart keeps the config partition mounted read-only, but for the moment of a write.
package configpart

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"kiln/internal/layout"
	"kiln/overlay/node/host"
)

const (
	mountFlags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_NOATIME
	// The config holds secrets, and FAT has no modes of its own.
	mountOptions = "fmask=0177,dmask=0077,utf8"
)

// Write writes a file to the config partition, which is on device.
func Write(device, name string, content []byte) error {
	if err := Mount(device); err != nil {
		return err
	}
	write := func() error { return os.WriteFile(layout.ConfigMount+"/"+name, content, 0o600) }
	// Somebody who is editing has made the partition writable, and it stays so.
	if err := write(); !errors.Is(err, unix.EROFS) {
		return err
	}
	remount := func(flags uintptr) error {
		return unix.Mount(device, layout.ConfigMount, "", unix.MS_REMOUNT|mountFlags|flags, "")
	}
	if err := remount(0); err != nil {
		return err
	}
	return errors.Join(write(), remount(unix.MS_RDONLY))
}

// Mount mounts the config partition read-only, so that a power cut cannot damage it.
func Mount(device string) error {
	if device == "" || (host.Linux{}).Mounted(layout.ConfigMount) {
		return nil
	}
	err := unix.Mount(device, layout.ConfigMount, "vfat", mountFlags|unix.MS_RDONLY, mountOptions)
	if err != nil {
		return fmt.Errorf("cannot mount the config partition %s: %w; repair it, or format it as FAT, and reboot",
			device, err)
	}
	return nil
}
