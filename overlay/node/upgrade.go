//go:build linux

package node

import (
	"errors"
	"io"
	"os"

	"kiln/internal/layout"
	"kiln/k3s"
	"kiln/overlay/node/daemon"
	"kiln/overlay/node/upgrade"
)

// Upgrader returns this node, for the commands that change its image or read its secrets. They print to w.
func Upgrader(w io.Writer) (c upgrade.Command, _ layout.Boot, _ error) {
	if os.Geteuid() != 0 {
		return c, layout.Boot{}, errors.New("this needs root; run it with sudo")
	}
	boot, image, err := upgrade.Booted()
	if err != nil {
		return c, boot, err
	}
	c = upgrade.Command{Status: daemon.Status, Out: w}
	if c.Node, err = upgrade.ThisNode(boot, image); err != nil {
		return c, boot, err
	}
	// With an unreadable record, assume the role that has more to lose.
	c.Setup, err = daemon.Running()
	c.Server = err != nil || c.Setup != nil && c.Setup.Config.Role == k3s.Server
	return c, boot, nil
}
