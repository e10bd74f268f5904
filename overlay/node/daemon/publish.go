//go:build linux

package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/overlay/node/host"
	"kiln/overlay/node/report"
	"kiln/overlay/node/supervisor"
)

const (
	statusFile   = layout.RunDir + "/status.json"
	lastBootName = "last-boot.txt"

	partitionFlags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_NOATIME
	// The config holds secrets, and FAT has no modes of its own.
	partitionOptions = "fmask=0177,dmask=0077,utf8"
)

// publisher shows reports: in a file, in the journal, on the console and on the config partition.
type publisher struct {
	device           string
	last             report.Report
	banner, lastBoot string
}

func (p *publisher) publish(r report.Report) {
	if reflect.DeepEqual(r, p.last) {
		return
	}
	text, err := json.Marshal(r)
	if err == nil {
		err = store.Write(statusFile, text, 0o644)
	}
	for _, d := range r.Diagnostics {
		if !slices.Contains(p.last.Diagnostics, d) {
			announce(string(d.Severity) + ": " + d.Error())
		}
	}
	if r.K3s.Summary() != p.last.K3s.Summary() {
		announce("k3s is " + diag.Printable(r.K3s.Summary()))
	}
	if err := errors.Join(err, p.showBanner(r), p.writeLastBoot(r)); err != nil {
		log.Printf("cannot publish the node's status: %v", err)
	}
	p.last = r
}

func announce(line string) {
	log.Print(line)
	// A console that is missing or stopped must not hold up the node.
	if console, err := unix.Open("/dev/console", unix.O_WRONLY|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
		_, _ = unix.Write(console, []byte("kiln: "+line+"\r\n"))
		_ = unix.Close(console)
	}
}

func (p *publisher) showBanner(r report.Report) error {
	banner := r.Banner()
	if banner == p.banner {
		return nil
	}
	p.banner = banner
	// Writing the second file is what agetty --reload does.
	return errors.Join(store.Write("/etc/issue", []byte(banner), 0o644), os.WriteFile("/run/agetty.reload", nil, 0o600))
}

// writeLastBoot leaves the report where it can be read with the disk in another machine. It passes
// over k3s's starts, to write seldom.
func (p *publisher) writeLastBoot(r report.Report) error {
	r.Addons = nil
	text := r.String()
	passing := r.K3s.State == supervisor.StateStarting && slices.Equal(r.Diagnostics, p.last.Diagnostics)
	if text == p.lastBoot || passing && p.lastBoot != "" || !(host.Linux{}).Mounted(layout.ConfigMount) {
		return nil
	}
	p.lastBoot = text
	text = "Written by kiln-node at " + time.Now().UTC().Format(time.DateTime) + " UTC, by the node's clock.\n\n" + text
	return WriteConfigFile(p.device, lastBootName, []byte(strings.ReplaceAll(text, "\n", "\r\n")))
}

// WriteConfigFile writes a file to the config partition, which is on device.
func WriteConfigFile(device, name string, content []byte) error {
	if err := mountPartition(device); err != nil {
		return err
	}
	write := func() error { return os.WriteFile(layout.ConfigMount+"/"+name, content, 0o600) }
	// Somebody who is editing has made the partition writable, and it stays so.
	if err := write(); !errors.Is(err, unix.EROFS) {
		return err
	}
	remount := func(flags uintptr) error {
		return unix.Mount(device, layout.ConfigMount, "", unix.MS_REMOUNT|partitionFlags|flags, "")
	}
	if err := remount(0); err != nil {
		return err
	}
	return errors.Join(write(), remount(unix.MS_RDONLY))
}

// mountPartition mounts the config partition read-only, so that a power cut cannot damage it.
func mountPartition(device string) error {
	if device == "" || (host.Linux{}).Mounted(layout.ConfigMount) {
		return nil
	}
	if err := unix.Mount(device, layout.ConfigMount, "vfat", partitionFlags|unix.MS_RDONLY, partitionOptions); err != nil {
		return fmt.Errorf("cannot mount the config partition %s: %w; repair it, or format it as FAT, and reboot", device, err)
	}
	return nil
}
