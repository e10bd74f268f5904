//go:build linux

// Package upgrade moves a node to another image, and back if that does not work. A request, from a
// Command or from a rollout by way of Follow, is staged in the idle slot and armed as a boot entry. The
// next boot is a trial, on which a Guard gives the verdict. docs/reference/upgrades.md has the details.
package upgrade

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"kiln/internal/efivar"
	"kiln/internal/fleet"
	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/internal/update"
	"kiln/internal/verity"
	"kiln/k3s"
	"kiln/overlay/boot/bootpart"
	"kiln/overlay/boot/watchdog"
	"kiln/overlay/node/firmware"
	"kiln/overlay/node/service"
	"kiln/overlay/node/supervisor"
)

// Node is a running node, as an upgrade sees it.
type Node struct {
	update.Node
	Distribution *k3s.Distribution
	PublicKeys   []string
	// Preloaded are the running image's container images.
	Preloaded []manifest.Image
	BootID    string
	// BootedOnTrial means that the init has started a watchdog.
	BootedOnTrial bool
	// RootDevice is the running root, read through dm-verity.
	RootDevice string
	// RunningSlot and IdleSlot are the slots' devices.
	RunningSlot, IdleSlot string
	StateDir              string
	// RunDir is emptied by a reboot.
	RunDir string
	// Root stands before the paths in /etc. It is empty on a node.
	Root string
	// UseBoot mounts the boot partition for some work.
	UseBoot bootpart.Access
	// Show, if it is set, is told of each phase.
	Show func(phase string)
	// Step, if it is set, is called after each write that has reached the disk.
	Step func(what string)

	system
}

// system is what an upgrade needs of a booted machine and its k3s, beyond files.
type system struct {
	probe        func(ctx context.Context, setup *supervisor.Setup, bootID string) (reached bool, _ error)
	get          func(ctx context.Context, setup *supervisor.Setup, path string, out any) error
	apiVersion   func(ctx context.Context, setup *supervisor.Setup) string
	datastore    func(ctx context.Context, setup *supervisor.Setup) (dir string, alone bool)
	etcdVersions func(ctx context.Context) (own, agreed string)
	uptime       func() time.Duration
	reboot       func(ctx context.Context) error
	forceReboot  func(ctx context.Context)
	// run carries out a rollout's request, and records the outcome.
	run       func(fleet.Request)
	watchdogs interface {
		Pet()
		Release(keepSoft bool)
	}
}

func (n *Node) step(what string) {
	if n.Step != nil {
		n.Step(what)
	}
}

// ThisNode returns the machine that this program runs on.
func ThisNode(boot layout.Boot, image *manifest.Manifest) (*Node, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, err
	}
	root := verity.Volume{DataBlocks: boot.RootBlocks, RootHash: boot.RootHash}
	return &Node{
		Node: update.Node{
			Image: update.Summarize(image, root), SlotSize: boot.IdleSize,
			UnderBIOS: image.BootsUnderBIOS() && layout.UnderBIOS(),
			Signers:   firmware.Signers(efivar.Machine, image.SecureBoot, boot.Sealed()),
		},
		Distribution: k3s.Of(image), PublicKeys: image.PublicKeys, Preloaded: image.Images,
		BootID: strings.TrimSpace(string(id)), BootedOnTrial: boot.Trial,
		RootDevice: layout.RootDevice, RunningSlot: boot.SlotDevice, IdleSlot: boot.IdleDevice,
		StateDir: layout.StateDir, RunDir: layout.RunDir,
		UseBoot: bootpart.Writable(boot.BootDevice),
		system: system{
			probe: service.Probe, get: service.Get, apiVersion: service.APIVersion, datastore: service.Datastore,
			etcdVersions: service.EtcdVersions, uptime: uptime, reboot: askForReboot, forceReboot: forceReboot,
			run: runUpgrade, watchdogs: watchdog.Pack{},
		},
	}, nil
}

// uptime is not moved by a change of the clock, or by a restart of the daemon.
func uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // it fails only for an unknown clock
	return time.Duration(now.Nano())
}

func askForReboot(ctx context.Context) error {
	if out, err := exec.CommandContext(ctx, "systemctl", "reboot", "--no-block").CombinedOutput(); err != nil {
		return fmt.Errorf("cannot reboot: %w: %s", err, out)
	}
	return nil
}

// forceReboot does without systemd if it must, as the root may be damaged.
func forceReboot(ctx context.Context) {
	if err := askForReboot(context.WithoutCancel(ctx)); err != nil && ctx.Err() == nil {
		log.Print(err)
		unix.Sync()
		_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART) // the watchdog is next
	}
}
