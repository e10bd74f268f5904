//go:build linux

package boot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"kiln/internal/gpt"
)

// drivers loads the initramfs's modules as devices appear. It stands in for udev and modprobe.
type drivers struct {
	dir, cmdline string
	index        *moduleIndex
	done         map[string]bool
	// seen holds the devices and aliases that have been dealt with.
	seen map[string]bool
	// events is the kernel's count of device events at the last scan.
	events string
}

// newDrivers returns the drivers of the initramfs, or of a root that is mounted at the given path.
func newDrivers(root string) (*drivers, error) {
	d := &drivers{dir: root + "/lib/modules/" + readText("/proc/sys/kernel/osrelease"), cmdline: readText("/proc/cmdline"), seen: map[string]bool{}}
	d.done = blacklisted(d.cmdline)
	var err error
	if d.index, err = readModuleIndex(os.DirFS(d.dir)); err != nil {
		return nil, fmt.Errorf("there are no modules for this kernel in %s: %w", d.dir, err)
	}
	return d, nil
}

// load loads modules by name or alias. One that the initramfs lacks is taken to be built in.
func (d *drivers) load(names ...string) {
	for _, name := range names {
		for _, module := range d.index.loadOrder(name, d.done) {
			// A driver that finds no use on this machine says ENODEV.
			if err := d.insert(module); err != nil && !errors.Is(err, unix.ENODEV) && !errors.Is(err, unix.EEXIST) {
				say("warning: cannot load the module %s: %v", module, err)
			}
		}
	}
}

func (d *drivers) insert(module string) error {
	f, err := os.Open(filepath.Join(d.dir, d.index.files[module]))
	if err != nil {
		return err
	}
	defer f.Close()
	flags := 0
	if !strings.HasSuffix(f.Name(), ".ko") {
		flags = unix.MODULE_INIT_COMPRESSED_FILE
	}
	return unix.FinitModule(int(f.Fd()), moduleParameters(d.cmdline, module), flags)
}

// scan loads the drivers of new devices, and reports whether there were any.
func (d *drivers) scan() (found bool) {
	events := readText("/sys/kernel/uevent_seqnum")
	if events == d.events {
		return false
	}
	d.events = events
	buses, _ := os.ReadDir("/sys/bus")
	for _, bus := range buses {
		dir := "/sys/bus/" + bus.Name() + "/devices/"
		devices, _ := os.ReadDir(dir)
		for _, device := range devices {
			if !d.isNew(dir + device.Name()) {
				continue
			}
			found = true
			// Not the modalias file, which some buses lack, SD cards among them.
			for line := range strings.Lines(readText(dir + device.Name() + "/uevent")) {
				if name, ok := strings.CutPrefix(strings.TrimSpace(line), "MODALIAS="); ok && d.isNew(name) {
					d.load(name)
				}
			}
		}
	}
	return found
}

func (d *drivers) isNew(key string) bool {
	known := d.seen[key]
	d.seen[key] = true
	return !known
}

// blockDevice is a whole disk or drive with a medium in it.
type blockDevice struct {
	name string
	size int64
}

func (b blockDevice) path() string { return "/dev/" + b.name }

func (b blockDevice) isCDROM() bool { return strings.HasPrefix(b.name, "sr") }

func (b blockDevice) attribute(name string) string {
	return readText("/sys/block/" + b.name + "/" + name)
}

// partitionPath names a partition as the kernel does: sda1, but nvme0n1p1.
func (b blockDevice) partitionPath(number int) string {
	if last := b.name[len(b.name)-1]; '0' <= last && last <= '9' {
		return fmt.Sprintf("%sp%d", b.path(), number)
	}
	return fmt.Sprintf("%s%d", b.path(), number)
}

func listBlockDevices() (found []blockDevice) {
	entries, _ := os.ReadDir("/sys/block")
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), "loop") || strings.HasPrefix(e.Name(), "dm-") {
			continue
		}
		b := blockDevice{name: e.Name()}
		sectors, _ := strconv.ParseInt(b.attribute("size"), 10, 64)
		b.size = sectors * gpt.SectorSize
		// The paths of a multipath NVMe disk are hidden, and have no device file.
		if _, err := os.Stat(b.path()); err == nil && b.size > 0 && b.attribute("hidden") != "1" {
			found = append(found, b)
		}
	}
	return found
}
