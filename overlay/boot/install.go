//go:build linux

package boot

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"kiln/internal/gpt"
	"kiln/internal/layout"
)

// rootDrivers are what an installer needs beyond the initramfs: keyboards, and QEMU's config device.
var rootDrivers = []string{"i8042", "atkbd", "usbhid", "hid_generic", "xhci_pci", "ehci_pci", "ohci_pci", "uhci_hcd",
	"hyperv_keyboard", "virtio_input", "qemu_fw_cfg"}

// medium is the CD or stick that the installer was started from.
type medium struct {
	name  string
	file  *os.File
	table *gpt.Table
}

// install writes the image to a disk, and returns that disk. The caller goes on to boot it, with no
// reboot that could lead back to the installer.
func install(w *watcher, cmdline layout.Cmdline) (*disk, layout.InstallRequest, error) {
	w.drivers.load("loop")
	m, err := findMedium(w, cmdline)
	if err != nil {
		return nil, layout.InstallRequest{}, err
	}
	defer m.file.Close()
	_ = os.WriteFile("/proc/sys/kernel/printk", []byte("3"), 0) // keep drivers' chatter out of the dialogue
	request, err := m.readRequest(cmdline)
	if err != nil {
		return nil, request, err
	}
	stamp := sha256.Sum256([]byte(cmdline.Root.RootHash + request.Digest))
	c := chooser{
		need: layout.MinDiskSize(cmdline.Root.Size(), cmdline.SlotSize), stamp: stamp[:], show: show,
		list: func() []target { return listTargets(w, m.name) },
	}
	for began := time.Now(); request.Device != "" && time.Since(began) < maxSettle; {
		if _, err := findTarget(c.list(), request.Device); err == nil {
			break
		}
	}
	t, ok := c.unattended(request)
	if !ok {
		keyboard := readConsoles()
		t = c.ask(keyboard.line)
		keyboard.close()
	}
	say("installing on %s", t)
	d, err := m.installOn(t.blockDevice, cmdline, stamp[:])
	if err != nil {
		return nil, request, fmt.Errorf("cannot install on %s: %w", t.path(), err)
	}
	say("installed on %s; the installer can be removed", t.path())
	return d, request, nil
}

func findMedium(w *watcher, cmdline layout.Cmdline) (*medium, error) {
	for ; time.Since(w.began) < patience; time.Sleep(200 * time.Millisecond) {
		// Wait for quiet, so that a config drive has appeared too.
		if w.poll(); !w.isQuietFor(longQuiet) {
			continue
		}
		for _, b := range w.devices {
			f, err := os.Open(b.path())
			if err != nil {
				continue
			}
			t, err := gpt.Read(f, b.size)
			if err == nil && t.Find(layout.HeadPartition) != nil && t.Find(layout.ConfigPartition) != nil && findSlot(f, t, cmdline.Root) == layout.SlotAPartition {
				return &medium{b.name, f, t}, nil
			}
			_ = f.Close() // only read from
		}
	}
	return nil, errors.New("the installer cannot find the CD or stick that it was started from; write the ISO to a stick byte for byte, as dd does")
}

// readRequest has the image's own kiln-node translate the config, which the init is too small to do.
func (m *medium) readRequest(cmdline layout.Cmdline) (request layout.InstallRequest, err error) {
	if err := m.mountRoot(cmdline); err != nil {
		return request, err
	}
	if drivers, err := newDrivers(newRoot + "/usr"); err == nil {
		drivers.load(rootDrivers...)
	}
	cmd := exec.Command(layout.NodeProgram, "install-request")
	var stderr bytes.Buffer
	cmd.SysProcAttr, cmd.Dir, cmd.Stderr = &syscall.SysProcAttr{Chroot: newRoot}, "/", &stderr
	out, err := cmd.Output()
	if err != nil {
		return request, fmt.Errorf("cannot read the config: %w\n%s", err, &stderr)
	}
	if err := json.Unmarshal(out, &request); err != nil {
		return request, err
	}
	if err := unix.Unmount(newRoot, unix.MNT_DETACH); err != nil {
		return request, err
	}
	return request, closeVerity()
}

// mountRoot mounts the medium's root at newRoot, with its config partition, ready for a chroot.
func (m *medium) mountRoot(cmdline layout.Cmdline) error {
	slot, err := openLoop(m.file, m.table.Find(layout.SlotAPartition))
	if err != nil {
		return err
	}
	defer slot.Close()
	config, err := openLoop(m.file, m.table.Find(layout.ConfigPartition))
	if err != nil {
		return err
	}
	defer config.Close()
	if err := mountRoot(slot.Name(), cmdline.Root); err != nil {
		return err
	}
	for _, k := range kernelFileSystems {
		if err := mount(k.target, newRoot+k.target, "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	return mount(config.Name(), newRoot+layout.ConfigMount, "vfat", unix.MS_RDONLY, "")
}

func (m *medium) installOn(b blockDevice, cmdline layout.Cmdline, stamp []byte) (*disk, error) {
	f, err := os.OpenFile(b.path(), os.O_RDWR|os.O_EXCL, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if err := copyImage(uncached{f}, b.size, m.file, m.table, cmdline, stamp); err != nil {
		return nil, err
	}
	d := examine(b, f, cmdline.Root)
	return d, d.fault
}

// uncached is a disk on which reads after a Sync come from the disk itself.
type uncached struct{ *os.File }

func (u uncached) Sync() error {
	return errors.Join(u.File.Sync(), unix.IoctlSetInt(int(u.Fd()), unix.BLKFLSBUF, 0))
}

// carryOver gives a new node the copy that the installer made of a config drive, which may be gone
// by the next boot.
func carryOver() error {
	files, err := os.ReadDir(layout.CarryDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil || len(files) == 0 {
		return err
	}
	dir := layout.StateMount + layout.DataSourceDir
	if err := os.CopyFS(dir, os.DirFS(layout.CarryDir)); err != nil {
		return err
	}
	defer unix.Sync()
	return errors.Join(os.Chmod(dir, 0o700), os.RemoveAll(layout.CarryDir))
}
