//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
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

// tellQEMU gives a command to the socket of a VM's monitor.
func tellQEMU(t *testing.T, monitor, line string) {
	socket, err := net.Dial("unix", monitor)
	check(t, err)
	defer socket.Close()
	fmt.Fprintln(socket, line)
	time.Sleep(300 * time.Millisecond)
}

func pressKeys(t *testing.T, monitor string, keys ...string) {
	for _, key := range keys {
		tellQEMU(t, monitor, "sendkey "+key)
	}
}

const pcConfig = `k3os: {install: {power_off: true}}
mounts: [{device: /dev/disk/by-partlabel/kiln-data, path: /var/lib/longhorn, format: true}]
network: {version: 2, ethernets: {eth1: {addresses: [192.0.2.7/24]}}}
`

func TestInstallerAsksFromUSB(t *testing.T) {
	s := &site{t: t, dir: t.TempDir(), board: "generic-amd64"}
	writeFiles(t, s.dir, map[string]string{
		"kiln.yaml": "name: pc\nboards: [generic-amd64]\ndisk: {stateSize: 1536MiB}\n" + s.withK3s("quiet", sleeps),
	})
	kiln(t, "build", "-f", s.spec(), "--format", "iso", "-o", s.dir)
	stick, disk := flashed(t, "/dev/null", 4e9), flashed(t, "/dev/null", 8e9)
	kiln(t, "flash", "--yes", "--config", tempFile(t, "config.yaml", pcConfig),
		filepath.Join(s.dir, "pc-generic-amd64.iso"), stick)
	monitor := filepath.Join(t.TempDir(), "monitor")

	screen := []string{"-device", "VGA", "-monitor", "unix:" + monitor + ",server,nowait"}
	n := bootWith(t, attach("usb", stick, 0), attach("virtio", disk, 1), screen)
	n.waitConsole(`Disks:\n  /dev/vda 7.45 GiB disk1\nInstall on which disk`)
	pressKeys(t, monitor, "v", "d", "a", "ret")
	n.waitConsole(`This erases all of /dev/vda`)
	pressKeys(t, monitor, "y", "e", "s", "ret")
	n.waitConsole(`(?s)installed; powering off.*Power down`)
	n.Kill()

	table := strings.Join(strings.Fields(command(t, "sgdisk", "-v", "-p", disk)), " ")
	for _, want := range []string{"No problems found", "1.5 GiB 8300 kiln-state", "1.4 GiB 8300 kiln-data"} {
		check(t, holds(want)(table, nil))
	}
	check(t, holds("power_off")(tryCommand("mtype", "-i", partition(t, disk, 2), "::config.yaml")))

	// The stick stays in, and QEMU no longer tells the firmware what to boot.
	options := n.Options
	options.Args = slices.Concat(attach("usb", stick, 0), attach("virtio", disk, 1),
		[]string{"-netdev", "user,id=usb,restrict=on,net=192.0.2.0/24", "-monitor", "unix:" + monitor + ",server,nowait"})
	for i, arg := range options.Args {
		options.Args[i], _, _ = strings.Cut(arg, ",bootindex")
	}
	n.start(options)
	check(t, holds(`"kiln" from HD(1,GPT`)(n.waitConsole(`BdsDxe: starting.*\n`)[0], nil))
	n.waitSSH()
	// QEMU's card has an ID that cdc_subset claims too, and that driver would call it usb0 if it loaded first.
	n.run("sudo modprobe cdc_ether")
	// Plugged in now, the card is sure to be the second.
	tellQEMU(t, monitor, "device_add usb-net,netdev=usb,mac=40:54:00:00:00:07")
	eventually(t, "the USB card and the raw partition", time.Minute, func() error {
		return holds("192.0.2.7")(n.try("findmnt /var/lib/longhorn && ip address show dev enx405400000007"))
	})
	n.expect("findmnt -no SOURCE /var/lib/longhorn", "/dev/vda6")
	n.expect("systemctl show -P ActiveState sys-subsystem-net-devices-eth1.device | grep -x active", "active")
}
