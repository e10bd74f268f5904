//go:build linux

package node

import (
	"io"

	"kiln/overlay/node/supervisor"
	"kiln/overlay/node/upgrade/source"
)

// machine is what a bundle needs, until it calls Upgrader itself.
type machine struct {
	setup   *supervisor.Setup
	network func() source.Network
}

func openMachine() (*machine, error) {
	c, _, err := Upgrader(io.Discard)
	return &machine{c.Setup, func() source.Network { return source.NewNetwork("", c.Distribution, c.Setup) }}, err
}
