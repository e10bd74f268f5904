//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"kiln/cluster/vm"
)

func installer(t *testing.T, board string) string {
	t.Helper()
	return quickstartAs(t, board, "iso", ".iso")
}

func attachCD(iso string) []string {
	return []string{
		"-drive", "if=none,id=cd,format=raw,media=cdrom,file=" + vm.Escape(iso),
		"-device", "ide-cd,drive=cd,bus=ide.1,bootindex=0",
	}
}

func TestInstallerRunsUnattended(t *testing.T) {
	iso, empty, other := installer(t, "vm-amd64"), flashed(t, "/dev/null", 8e9), flashed(t, "/dev/null", 8e9)
	command(t, "sgdisk", "-n", "1:0:0", other)
	untouched, err := os.Stat(other)
	check(t, err)
	disks := slices.Concat(attach("virtio", other, 2), attach("virtio", empty, 1))

	n := boot(t, machine{
		Options: vm.Options{Args: slices.Concat(attachCD(iso), disks)},
		Files:   map[string]string{"user-data": "hostname: installed\nk3os:\n  install: {device: /dev/vdb}\n"},
	})
	n.waitConsole(`installed on /dev/vdb`)
	n.cluster().waitReady("installed")
	id := n.run("sync; cat /etc/machine-id")
	n.Kill()

	options := n.Options
	n.start(options)
	n.waitConsole(`(?s)not installing by itself: /dev/vdb holds a kiln node's data.*Install on which disk`)
	n.Kill()

	// With both CDs gone, the SSH key can only come from what the installer carried over.
	options.Args, options.Seed = disks, ""
	n.start(options)
	n.waitSSH()
	check(t, holds("installed\n"+id)(n.try("hostname; cat /etc/machine-id")))
	if now, err := os.Stat(other); err != nil || !now.ModTime().Equal(untouched.ModTime()) {
		t.Errorf("the other disk was written to (%v)", err)
	}
}

func TestInstallerAsksFromUSB(t *testing.T) {
	stick, disk := flashed(t, installer(t, "generic-amd64"), 4e9), flashed(t, "/dev/null", 8e9)
	config := tempFile(t, "config.yaml", "k3os:\n  install: {power_off: true}\n")
	kiln(t, "flash", "--yes", "--config", config, installer(t, "generic-amd64"), stick)
	monitor := filepath.Join(t.TempDir(), "monitor")

	screen := []string{"-device", "VGA", "-monitor", "unix:" + monitor + ",server,nowait"}
	n := bootWith(t, attach("usb", stick, 0), attach("virtio", disk, 1), screen)
	n.waitConsole(`Disks:\n  /dev/vda 7.45 GiB disk1\nInstall on which disk`)
	keyboard, err := net.Dial("unix", monitor)
	check(t, err)
	defer keyboard.Close()
	press := func(keys ...string) {
		for _, key := range keys {
			fmt.Fprintln(keyboard, "sendkey", key)
			time.Sleep(300 * time.Millisecond)
		}
	}
	press("v", "d", "a", "ret")
	n.waitConsole(`This erases all of /dev/vda`)
	press("y", "e", "s", "ret")
	n.waitConsole(`(?s)installed; powering off.*Power down`)
	n.Kill()

	check(t, holds("kiln-state")(tryCommand("sgdisk", "-p", disk)))
	check(t, holds("power_off")(tryCommand("mtype", "-i", partition(t, disk, 2), "::config.yaml")))
}

func TestInstallerTellsALegacyBIOSToUseUEFI(t *testing.T) {
	options := legacyBIOS
	options.Args = slices.Concat(options.Args, attachCD(installer(t, "vm-amd64")))
	boot(t, machine{Options: options}).waitConsole(biosNotice)
}
