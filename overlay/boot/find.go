//go:build linux

package boot

import (
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"kiln/internal/gpt"
	"kiln/internal/layout"
	"kiln/internal/verity"
)

const (
	pollInterval = 25 * time.Millisecond
	// shortQuiet is how long no device must appear before the init trusts a disk that the firmware
	// has named by a GUID of its own. Only a clone could match too.
	shortQuiet = 300 * time.Millisecond
	// longQuiet is the same for any other disk. It outlasts the second that a USB disk takes to show.
	longQuiet = 2 * time.Second
	// maxSettle bounds the wait for quiet, which a faulty device may never give.
	maxSettle = 20 * time.Second
	// patience is how long the init waits for a disk before it gives up.
	patience = 90 * time.Second

	efivars        = "/sys/firmware/efi/efivars"
	loaderVariable = efivars + "/LoaderDevicePartUUID-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
)

// watcher follows the disks as their drivers find them.
type watcher struct {
	drivers *drivers
	devices []blockDevice
	// When the watch began, and when a device and a disk last appeared.
	began, lastDevice, lastDisk time.Time
}

func watch(d *drivers) *watcher {
	d.scan() // first, so that slow disks start up while the rest loads
	d.load("erofs", "dm-verity", "overlay", "ext4", "vfat", "nls_cp437", "nls_ascii", "efivarfs")
	now := time.Now()
	return &watcher{drivers: d, began: now, lastDevice: now, lastDisk: now}
}

// poll waits a moment, loads drivers, and reports whether the disks have changed.
func (w *watcher) poll() bool {
	time.Sleep(pollInterval)
	if w.drivers.scan() {
		w.lastDevice = time.Now()
	}
	devices := listBlockDevices()
	if slices.Equal(devices, w.devices) {
		return false
	}
	w.devices, w.lastDevice, w.lastDisk = devices, time.Now(), time.Now()
	return true
}

func (w *watcher) isQuietFor(span time.Duration) bool {
	return time.Since(w.lastDevice) >= span || time.Since(w.lastDisk) >= maxSettle
}

func findBootDisk(w *watcher, root verity.Volume) (*disk, error) {
	loader := loaderPartition()
	found, err := choose(nil, loader)
	for warned, looked := false, time.Now(); ; {
		// A disk may fail to read while it starts up, so look again until one is found.
		if w.poll() || found == nil && time.Since(looked) > time.Second {
			found, err = choose(examineAll(w.devices, root), loader)
			looked = time.Now()
		}
		quiet := longQuiet
		if found != nil && loader != (gpt.GUID{}) && !layout.IsFresh(found.table) {
			quiet = shortQuiet
		}
		switch waited := time.Since(w.began); {
		case found != nil && w.isQuietFor(quiet):
			return found, nil
		case found == nil && (waited > patience || errors.Is(err, errAmbiguous)):
			return nil, err
		case found == nil && waited > maxSettle/2 && !warned:
			say("waiting for the boot disk: %v", err)
			warned = true
		}
	}
}

func examineAll(devices []blockDevice, root verity.Volume) (disks []*disk) {
	for _, b := range devices {
		if b.isCDROM() {
			continue
		}
		f, err := os.Open(b.path())
		if err != nil {
			disks = append(disks, &disk{blockDevice: b, fault: err})
			continue
		}
		disks = append(disks, examine(b, f, root))
		_ = f.Close() // only read from
	}
	return disks
}

// loaderPartition returns the GUID of the partition that systemd-boot was started from, or zero.
func loaderPartition() gpt.GUID {
	if unix.Mount("efivarfs", efivars, "efivarfs", unix.MS_RDONLY, "") != nil {
		return gpt.GUID{}
	}
	defer func() { _ = unix.Unmount(efivars, unix.MNT_DETACH) }() // systemd mounts it its own way
	data, _ := os.ReadFile(loaderVariable)
	return parseLoaderVariable(data)
}

// parseLoaderVariable reads four bytes of attributes and then a GUID in UTF-16.
func parseLoaderVariable(data []byte) gpt.GUID {
	id, _ := gpt.ParseGUID(strings.ReplaceAll(string(data[min(4, len(data)):]), "\x00", ""))
	return id
}
