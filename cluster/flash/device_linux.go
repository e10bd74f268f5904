package flash

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func openDevice(path string, info fs.FileInfo) (_ *os.File, model string, err error) {
	if info.Mode().IsRegular() {
		f, err := openUnlocked(path)
		return f, plainFile, err
	}
	if info.Mode().Type() != fs.ModeDevice {
		return nil, "", fmt.Errorf("%s is neither a disk nor a plain file", path)
	}
	number := info.Sys().(*syscall.Stat_t).Rdev
	id := fmt.Sprintf("%d:%d", unix.Major(number), unix.Minor(number))
	if model, err = (host{os.DirFS("/")}).examine(id); err != nil {
		return nil, "", fmt.Errorf("will not write to %s: %w", path, err)
	}
	// With O_EXCL the kernel refuses users that /proc does not show, and keeps automounters away.
	f, err := os.OpenFile(path, os.O_RDWR|os.O_EXCL, 0)
	if errors.Is(err, syscall.EBUSY) {
		return nil, "", fmt.Errorf("will not write to %s: it is in use", path)
	}
	return f, model, err
}

// openUnlocked refuses a file on which another program holds a lock, as QEMU does on a running VM's disk.
func openUnlocked(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	err = unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		inUse := fmt.Errorf("will not write to %s: another program, such as a VM, is using it", path)
		return nil, errors.Join(inUse, f.Close())
	}
	return f, nil
}

func (d hostDevice) forget() error { return unix.Fadvise(int(d.Fd()), 0, 0, unix.FADV_DONTNEED) }

// rescan may fail, as it does for a plain file, and the disk is written all the same.
func (d hostDevice) rescan() { _ = unix.IoctlSetInt(int(d.Fd()), unix.BLKRRPART, 0) }
