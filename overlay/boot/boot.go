//go:build linux

// Package boot takes a node from its initramfs to systemd: it finds the boot disk, lays it out at
// the first boot, opens the verified root and mounts the state. docs/reference/disk.md has the steps.
package boot

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/k3s"
	"kiln/overlay/boot/console"
	"kiln/overlay/boot/installer"
	"kiln/overlay/boot/kernel"
	"kiln/overlay/boot/state"
)

const (
	systemd = "/usr/lib/systemd/systemd"
	// clockFile is touched by systemd-timesyncd while a node runs, and when it shuts down.
	clockFile = "/var/lib/systemd/timesync/clock"
	// etcChanges takes what is written to /etc until the next boot.
	etcChanges = "/run/kiln-etc"
)

// Main is process 1. It does not return: it becomes systemd, or says why it cannot and stops.
func Main() {
	unix.Umask(0o022)
	var back fallback
	err := run(&back)
	closeState()
	console.Say("cannot boot: %v", err)
	back.take(err)
	console.Stop("Stopped. It is safe to switch the machine off.")
}

// closeState leaves the state clean, if it is mounted.
func closeState() {
	_ = unix.Mount("", layout.StateMount, "", unix.MS_REMOUNT|unix.MS_RDONLY, "")
	unix.Sync()
}

func run(back *fallback) error {
	if err := kernel.MountFileSystems(); err != nil {
		return err
	}
	line, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return err
	}
	back.Trial = layout.ParseTrial(string(line))
	cmdline, err := layout.ParseCmdline(string(line))
	if err != nil {
		return err
	}
	drivers, err := kernel.NewDrivers("")
	if err != nil {
		return err
	}
	loader := kernel.ReadLoader(drivers)
	back.Selected = loader.Entry
	back.startWatchdog(drivers)
	var d *disk
	var request layout.InstallRequest
	watcher := kernel.Watch(drivers)
	lock := &stateLock{loader: loader, watcher: watcher}
	defer func() { _ = lock.begin(nil) }() // a boot that fails early shuts the TPM too
	if cmdline.Install == "" {
		d, err = findBootDisk(watcher, cmdline.Root, loader.Partition)
	} else if err = lock.begin(nil); err == nil { // the installer runs a program of its root
		d, request, err = install(watcher, cmdline)
	}
	if err != nil {
		return err
	}
	flashedID := d.table.Find(layout.BootPartition).ID
	if err := d.layOut(cmdline); err != nil {
		return fmt.Errorf("%s: %w", d.Path(), err)
	}
	// No file system of the disk has been mounted yet.
	if err := lock.begin(d.stateHeader()); err != nil {
		return err
	}
	if p := d.table.Find(layout.BootPartition); cmdline.Install != "" {
		installer.AddBootEntry(p)
	} else if p.ID != flashedID {
		installer.MoveBootEntry(flashedID, p)
	}
	if err := back.prepare(d, drivers, layout.EntryName(cmdline.Root.RootHash)); err != nil {
		return err
	}
	if err := d.obeyReset(); err != nil {
		return err
	}
	if err := kernel.EnterRoot(d.partition(d.slot), cmdline.Root); err != nil {
		return err
	}
	lock.partition, lock.onTrial = d.partition(layout.StatePartition), back.OnTrial()
	if err := prepareRoot(d, cmdline, lock); err != nil {
		return err
	}
	if request.PowerOff {
		console.Say("installed; powering off")
		closeState()
		return unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF)
	}
	kernel.MountForSystemd()
	err = unix.Exec(systemd, slices.Concat([]string{systemd}, os.Args[1:]), os.Environ())
	return fmt.Errorf("cannot start %s: %w", systemd, err)
}

// install runs the installer, and returns the disk that it has written.
func install(w *kernel.Watcher, cmdline layout.Cmdline) (*disk, layout.InstallRequest, error) {
	device, request, err := installer.Run(w, cmdline)
	if err != nil {
		return nil, request, err
	}
	d := open(device, cmdline.Root)
	if d.fault != nil {
		return nil, request, fmt.Errorf("cannot use what was installed on %s: %w", d.Path(), d.fault)
	}
	return d, request, nil
}

// prepareRoot runs inside the real root, and makes it what systemd expects.
func prepareRoot(d *disk, cmdline layout.Cmdline, lock *stateLock) error {
	image, err := manifest.Read(layout.ManifestFile)
	if err != nil {
		return err
	}
	raiseClock(image.Date)
	readAhead(image, layout.IsFresh(d.table))
	if err := os.Mkdir(etcChanges, 0o700); err != nil {
		return err
	}
	if err := kernel.Overlay("/etc", etcChanges); err != nil {
		return err
	}
	boot := layout.Boot{
		Disk: d.Path(), BootDevice: d.partition(layout.BootPartition), ConfigDevice: d.partition(layout.ConfigPartition),
		StateDevice: d.partition(layout.StatePartition), Slot: slotNames[d.slot], RootHash: cmdline.Root.RootHash,
		RootBlocks: cmdline.Root.DataBlocks, FirstBoot: layout.IsFresh(d.table), SlotDevice: d.partition(d.slot),
		Trial: lock.onTrial,
	}
	if idle := d.table.Find(otherSlot[d.slot]); idle != nil {
		boot.IdleDevice, boot.IdleSize = d.partition(idle.Name), idle.Size
	}
	if err := d.mountState(lock); err != nil {
		return err
	}
	boot.Encryption = lock.left
	if info, err := os.Stat(layout.StateMount + clockFile); err == nil {
		raiseClock(info.ModTime())
	}
	if err := state.Attach(slices.Concat(k3s.Of(image).Persisted(), layout.OwnPersisted), image.Persist); err != nil {
		return err
	}
	console.Say("starting %s %s from slot %s of %s", image.Name, image.Version, boot.Slot, boot.Disk)
	text, err := json.Marshal(boot)
	if err != nil {
		return err
	}
	return os.WriteFile(layout.BootFile, text, 0o644)
}

// raiseClock keeps certificates valid on a machine whose clock has no battery.
func raiseClock(floor time.Time) {
	if !time.Now().Before(floor) {
		return
	}
	t := unix.NsecToTimeval(floor.UnixNano())
	if err := unix.Settimeofday(&t); err != nil {
		console.Say("warning: cannot set the clock: %v", err)
	}
}
