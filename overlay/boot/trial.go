//go:build linux

package boot

import (
	"time"

	"golang.org/x/sys/unix"

	"kiln/internal/layout"
	"kiln/overlay/boot/bootpart"
	"kiln/overlay/boot/watchdog"
)

// maxSilence is how long a trial may take to reach kiln-node, which then looks after the watchdog.
const maxSilence = 5 * time.Minute

// trial is a boot that gives way to the last good image at any fault.
type trial struct {
	layout.Trial
	// bootDevice is empty until the disk is found.
	bootDevice string
}

func (t *trial) isOn() bool { return t.Deadline > 0 }

func (t *trial) guard(d *drivers) {
	if !t.isOn() {
		return
	}
	d.load("softdog")
	if err := watchdog.Start(min(t.Deadline, maxSilence)); err != nil {
		say("warning: a hang will not end this trial: %v", err)
	}
}

func (t *trial) begin(d *disk) error {
	if !t.isOn() {
		return nil
	}
	t.bootDevice = d.partition(layout.BootPartition)
	return bootpart.Use(t.bootDevice, func(p bootpart.Partition) error { return p.Begin(t.Trial) })
}

// giveUp restarts the machine, and returns only if this is no trial.
func (t *trial) giveUp(fault error) {
	if !t.isOn() {
		return
	}
	say("this image is on trial; going back to the last good one")
	if t.bootDevice != "" {
		// Without the note, the old image only knows less about why.
		_ = bootpart.Use(t.bootDevice, func(p bootpart.Partition) error { return p.Note(fault.Error()) })
	}
	unix.Sync()
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART) // the watchdog is next
}
