//go:build linux

// Package node is what kiln-node does on a machine that has booted a kiln image. The Daemon reads the
// config at boot and whenever it changes, sets up the host, and lets the supervisor run k3s once nothing
// is left to wait for. The other commands are methods of Machine.
package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"kiln/internal/kube"
	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/overlay/node/host"
	"kiln/overlay/node/service"
)

var (
	errNeedsRoot = errors.New("this needs root; run it with sudo")
	errNoDaemon  = errors.New("kiln-node.service is not running; see journalctl -u kiln-node")
)

// Machine is a node, as the commands beside the daemon see it.
type Machine struct {
	// Root stands before every path. It is empty on a node.
	Root string
	// Privileged says that the caller is root.
	Privileged bool
	// Unit asks systemd about k3s.
	Unit func(context.Context) (service.Unit, error)
	// Output runs a program, and returns all that it prints.
	Output func(ctx context.Context, argv ...string) ([]byte, error)
	// Dial reaches k3s. It is nil on a node.
	Dial kube.Dial
}

// This returns the machine that the program runs on.
func This() Machine {
	return Machine{
		Privileged: os.Geteuid() == 0,
		Unit: func(ctx context.Context) (service.Unit, error) {
			image, err := manifest.Read(layout.ManifestFile)
			if err != nil {
				return service.Unit{}, err
			}
			return (&service.K3s{Image: image}).Unit(ctx)
		},
		Output: func(ctx context.Context, argv ...string) ([]byte, error) {
			return exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput()
		},
	}
}

// booted returns what the machine has booted, to a caller who may change that or read its secrets.
func (m Machine) booted() (boot layout.Boot, _ *manifest.Manifest, _ error) {
	if !m.Privileged {
		return boot, nil, errNeedsRoot
	}
	text, err := os.ReadFile(m.Root + layout.BootFile)
	if err == nil {
		err = json.Unmarshal(text, &boot)
	}
	if err != nil {
		return boot, nil, fmt.Errorf("this machine has not booted a kiln image: %w", err)
	}
	image, err := manifest.Read(m.Root + layout.ManifestFile)
	return boot, image, err
}

// Restore puts what the node keeps under /etc. The init runs it before systemd.
func (m Machine) Restore(ctx context.Context) error {
	if os.Getppid() != 1 {
		return errors.New("only the init restores /etc; reboot instead")
	}
	image, err := manifest.Read(m.Root + layout.ManifestFile)
	if err != nil {
		return err
	}
	return (&host.Host{Root: m.Root, System: host.Linux{}, Persist: image.Persist}).Restore(ctx)
}
