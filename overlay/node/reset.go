//go:build linux

package node

import (
	"context"
	"fmt"
	"io"

	"kiln/internal/layout"
	"kiln/k3s"
	"kiln/overlay/node/configpart"
)

// Reset wipes the state at a reboot, if confirm returns nil.
func (m Machine) Reset(ctx context.Context, w io.Writer, confirm func() error) error {
	c, boot, err := m.Upgrader(w)
	if err != nil {
		return err
	}
	fmt.Fprintf(w, "A reset erases %s: the cluster's data, all local volumes, the node's identity and its config "+
		"under %s.\n", boot.StateDevice, layout.StateDir)
	fmt.Fprintln(w, "The image and the config partition stay, and so do other disks.")
	if c.Setup != nil && c.Setup.Config.Datastore() == k3s.Etcd && !c.Setup.Config.Joins() {
		fmt.Fprintln(w, "This server's config starts a new cluster. To have it rejoin the present one, "+
			"first set `server` to another server's URL in the config on its config partition.")
	}
	if err := confirm(); err != nil {
		return err
	}
	if err := configpart.Write(boot.ConfigDevice, layout.ResetMarker, nil); err != nil {
		return fmt.Errorf("cannot leave the marker on the config partition: %w", err)
	}
	return c.Reboot(ctx)
}
