//go:build linux

package node

import (
	"io"

	"kiln/internal/layout"
	"kiln/k3s"
	"kiln/overlay/node/upgrade"
)

// Upgrader returns the commands that change the node's image. They print to w.
func (m Machine) Upgrader(w io.Writer) (c upgrade.Command, _ layout.Boot, _ error) {
	boot, image, err := m.booted()
	if err != nil {
		return c, boot, err
	}
	c = upgrade.Command{Status: m.Status, Out: w}
	if c.Node, err = upgrade.ThisNode(boot, image); err != nil {
		return c, boot, err
	}
	// With an unreadable record, assume the role that has more to lose.
	c.Setup, err = m.running()
	c.Server = err != nil || c.Setup != nil && c.Setup.Config.Role == k3s.Server
	return c, boot, nil
}
