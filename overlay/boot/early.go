//go:build linux

// Package boot takes a node from its initramfs to systemd: it finds the boot disk, lays it out at
// the first boot, opens the verified root and mounts the state. docs/disk.md describes the steps.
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
)

const (
	systemd = "/usr/lib/systemd/systemd"
	// clockFile is touched by systemd-timesyncd while a node runs, and when it shuts down.
	clockFile = "/var/lib/systemd/timesync/clock"
)

// Main is process 1. It does not return: it becomes systemd, or says why it cannot and stops.
func Main() {
	unix.Umask(0o022)
	var t trial
	err := run(&t)
	closeState()
	say("cannot boot: %v", err)
	t.giveUp(err)
	stop("Stopped. It is safe to switch the machine off.")
}

// closeState leaves the state clean, if it is mounted.
func closeState() {
	_ = unix.Mount("", layout.StateMount, "", unix.MS_REMOUNT|unix.MS_RDONLY, "")
	unix.Sync()
}

func run(t *trial) error {
	if err := mountKernelFileSystems(); err != nil {
		return err
	}
	line, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return err
	}
	t.Trial = layout.ParseTrial(string(line))
	cmdline, err := layout.ParseCmdline(string(line))
	if err != nil {
		return err
	}
	drivers, err := newDrivers("")
	if err != nil {
		return err
	}
	t.guard(drivers)
	var d *disk
	var request layout.InstallRequest
	if cmdline.Install != "" {
		d, request, err = install(watch(drivers), cmdline)
	} else {
		d, err = findBootDisk(watch(drivers), cmdline.Root)
	}
	if err != nil {
		return err
	}
	if err := d.layOut(cmdline); err != nil {
		return fmt.Errorf("%s: %w", d.path(), err)
	}
	if err := t.begin(d); err != nil {
		return err
	}
	if err := d.obeyReset(); err != nil {
		return err
	}
	if err := enterRoot(d.partition(d.slot), cmdline.Root); err != nil {
		return err
	}
	if err := prepareRoot(d, cmdline, t.isOn()); err != nil {
		return err
	}
	if request.PowerOff {
		say("installed; powering off")
		closeState()
		return unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF)
	}
	err = unix.Exec(systemd, slices.Concat([]string{systemd}, os.Args[1:]), os.Environ())
	return fmt.Errorf("cannot start %s: %w", systemd, err)
}

// prepareRoot runs inside the real root, and makes it what systemd expects.
func prepareRoot(d *disk, cmdline layout.Cmdline, onTrial bool) error {
	image, err := manifest.Read(layout.ManifestFile)
	if err != nil {
		return err
	}
	raiseClock(image.Date)
	if err := overlayEtc(); err != nil {
		return err
	}
	boot := layout.Boot{
		Disk: d.path(), BootDevice: d.partition(layout.BootPartition), ConfigDevice: d.partition(layout.ConfigPartition),
		StateDevice: d.partition(layout.StatePartition), Slot: slotNames[d.slot], RootHash: cmdline.Root.RootHash,
		RootBlocks: cmdline.Root.DataBlocks, FirstBoot: layout.IsFresh(d.table), SlotDevice: d.partition(d.slot),
		Trial: onTrial,
	}
	if idle := d.table.Find(otherSlot[d.slot]); idle != nil {
		boot.IdleDevice, boot.IdleSize = d.partition(idle.Name), idle.Size
	}
	if err := mountState(d); err != nil {
		return err
	}
	if info, err := os.Stat(layout.StateMount + clockFile); err == nil {
		raiseClock(info.ModTime())
	}
	if err := attachState(image.Persist); err != nil {
		return err
	}
	say("starting %s %s from slot %s of %s", image.Name, image.Version, boot.Slot, boot.Disk)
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
		say("warning: cannot set the clock: %v", err)
	}
}
