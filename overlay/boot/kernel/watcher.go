//go:build linux

package kernel

import (
	"slices"
	"time"
)

const (
	pollInterval = 25 * time.Millisecond
	// LongQuiet is how long no device must appear before all disks are taken to be there. It outlasts the
	// second that a USB disk takes to show.
	LongQuiet = 2 * time.Second
	// MaxSettle bounds the wait for quiet, which a faulty device may never give.
	MaxSettle = 20 * time.Second
	// DiskTimeout is how long the init waits for a disk before it gives up.
	DiskTimeout = 90 * time.Second
)

// Watcher follows the disks as their drivers find them.
type Watcher struct {
	Drivers *Drivers
	Devices []BlockDevice
	Began   time.Time
	// When a device and a disk last appeared.
	lastDevice, lastDisk time.Time
}

// Watch loads the drivers of disks and file systems.
func Watch(d *Drivers) *Watcher {
	d.scan() // first, so that slow disks start up while the rest loads
	d.Load("erofs", "dm-verity", "overlay", "ext4", "vfat", "nls_cp437", "nls_ascii")
	now := time.Now()
	return &Watcher{Drivers: d, Began: now, lastDevice: now, lastDisk: now}
}

// Poll waits a moment, loads drivers, and reports whether the disks have changed.
func (w *Watcher) Poll() bool {
	time.Sleep(pollInterval)
	if w.Drivers.scan() {
		w.lastDevice = time.Now()
	}
	devices := listBlockDevices()
	if slices.Equal(devices, w.Devices) {
		return false
	}
	w.Devices, w.lastDevice, w.lastDisk = devices, time.Now(), time.Now()
	return true
}

// IsQuietFor reports whether no device has appeared for a span, or that has been waited for long enough.
func (w *Watcher) IsQuietFor(span time.Duration) bool {
	return time.Since(w.lastDevice) >= span || time.Since(w.lastDisk) >= MaxSettle
}
