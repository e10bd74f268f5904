//go:build linux

package boot

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"kiln/internal/layout"
	"kiln/internal/verity"
)

const (
	newRoot = "/sysroot"
	// etcChanges takes what is written to /etc until the next boot.
	etcChanges = "/run/kiln-etc"
	// localChanges takes what is written to /usr/local.
	localChanges = "/var/lib/usr-local"
)

// kernelFileSystems are mounted first, with systemd's own options, and move to the real root.
var kernelFileSystems = []struct {
	kind, target string
	flags        uintptr
	options      string
}{
	{"devtmpfs", "/dev", unix.MS_NOSUID, "mode=0755"},
	{"proc", "/proc", unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC, ""},
	{"sysfs", "/sys", unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC, ""},
	{"tmpfs", "/run", unix.MS_NOSUID | unix.MS_NODEV, "mode=0755,size=20%,nr_inodes=800k"},
}

func mountKernelFileSystems() error {
	for _, m := range kernelFileSystems {
		if err := mount(m.kind, m.target, m.kind, m.flags, m.options); err != nil {
			return err
		}
	}
	return os.MkdirAll(layout.RunDir, 0o755)
}

// mount mounts on a folder, which it makes if need be.
func mount(source, target, kind string, flags uintptr, options string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("cannot mount %s on %s: %w", source, target, err)
	}
	return nil
}

// mountRoot mounts the verified root on a device at newRoot.
func mountRoot(device string, root verity.Volume) error {
	if err := openVerity(device, root); err != nil {
		return fmt.Errorf("cannot open %s with dm-verity: %w", device, err)
	}
	if err := mount(layout.RootDevice, newRoot, "erofs", unix.MS_RDONLY, ""); err != nil {
		return fmt.Errorf("the root on %s is damaged: %w", device, err)
	}
	return nil
}

// enterRoot opens the verified root on a device, and makes it this process's root.
func enterRoot(device string, root verity.Volume) error {
	if err := mountRoot(device, root); err != nil {
		return err
	}
	for _, m := range kernelFileSystems {
		if err := mount(m.target, newRoot+m.target, "", unix.MS_MOVE, ""); err != nil {
			return err
		}
	}
	// The initramfs would otherwise hold its memory for good.
	for _, name := range []string{"/init", "/kernel", "/lib", "/usr"} {
		_ = os.RemoveAll(name)
	}
	if err := os.Chdir(newRoot); err != nil {
		return err
	}
	if err := mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return err
	}
	return errors.Join(unix.Chroot("."), os.Chdir("/"))
}

func overlayEtc() error {
	if err := os.Mkdir(etcChanges, 0o700); err != nil {
		return err
	}
	return overlay("/etc", etcChanges)
}

// overlayLocal lets the image's files show through, so that they follow upgrades.
func overlayLocal() error { return overlay("/usr/local", localChanges) }

// overlay makes a folder of the image writable, with what is written going below changes.
func overlay(dir, changes string) error {
	upper, work := changes+"/upper", changes+"/work"
	if err := errors.Join(os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o755)); err != nil {
		return err
	}
	return mount("overlay", dir, "overlay", 0, "lowerdir="+dir+",upperdir="+upper+",workdir="+work)
}
