//go:build linux

package boot

import (
	"cmp"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"kiln/internal/layout"
	"kiln/overlay/boot/bootpart"
	"kiln/overlay/boot/console"
	"kiln/overlay/boot/kernel"
	"kiln/overlay/boot/watchdog"
)

const (
	// maxSilence is how long a trial may take to reach kiln-node, which then looks after the watchdog.
	maxSilence = 5 * time.Minute
	// crashConfig has systemd restart the machine if it crashes, where it would freeze.
	crashConfig = "/run/systemd/system.conf.d/99-kiln-trial.conf"
)

// fallback has a boot on trial give way to the last good image at any fault. The kernel's own faults
// are covered by panic= on every image's command line.
type fallback struct {
	bootpart.Start
	// bootDevice is empty until the disk is found.
	bootDevice string
}

func (f *fallback) startWatchdog(d *kernel.Drivers) {
	if !f.OnTrial() {
		return
	}
	d.Load("softdog")
	if err := watchdog.Start(min(cmp.Or(f.Deadline, maxSilence), maxSilence)); err != nil {
		console.Say("warning: a hang will not end this trial: %v", err)
	}
}

// prepare settles whether this boot is a trial, once its disk is found.
func (f *fallback) prepare(d *disk, drivers *kernel.Drivers, entry string) error {
	f.bootDevice = d.partition(layout.BootPartition)
	known := f.Deadline
	err := f.Begin(entry, bootpart.ReadOnly(f.bootDevice), bootpart.Writable(f.bootDevice))
	if err != nil || !f.OnTrial() {
		return err
	}
	if f.Deadline != known {
		f.startWatchdog(drivers)
	}
	if err := os.MkdirAll(path.Dir(crashConfig), 0o755); err != nil {
		return err
	}
	return os.WriteFile(crashConfig, []byte("[Manager]\nCrashAction=reboot\n"), 0o644)
}

// take restarts the machine, and returns only if this is no trial.
func (f *fallback) take(fault error) {
	if !f.OnTrial() {
		return
	}
	console.Say("this image is on trial; going back to the last good one")
	if f.bootDevice != "" {
		// Without the note, the old image only knows less about why.
		_ = bootpart.Writable(f.bootDevice)(func(p bootpart.Partition) error { return p.Note(fault.Error()) })
	}
	unix.Sync()
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART) // the watchdog is next
}
