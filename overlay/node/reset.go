//go:build linux

package node

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"

	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/k3s"
	"kiln/overlay/node/configpart"
	"kiln/overlay/node/sources"
	"kiln/overlay/node/trust"
)

// carriedName is the file on the config partition that takes the config from kiln apply through a reset. On the
// config that it was flashed with, a node could start a second cluster, and lack its host key and tokens.
const carriedName = "applied.json"

// partitionWriter writes a file to the config partition.
type partitionWriter func(name string, content []byte) error

// Reset wipes the state at a reboot, if confirm returns nil.
func (m Machine) Reset(ctx context.Context, w io.Writer, confirm func() error) error {
	c, boot, err := m.Upgrader(w)
	if err != nil {
		return err
	}
	fmt.Fprintf(w, "A reset erases %s: the cluster's data, all local volumes, the node's identity and its config "+
		"under %s.\n", boot.StateDevice, layout.StateDir)
	fmt.Fprintln(w, "The image and the config partition stay, and so do other partitions and disks.")
	if boot.Sealed() {
		fmt.Fprintf(w, "So do %s and the copy of the data source. The disk gets a new key.\n", layout.ConfigMount)
	}
	if appliedConfig(m.Root) != nil {
		fmt.Fprintf(w, "So does the config from kiln apply. To go back to the earlier one, first delete %s/applied.json.\n",
			layout.StateDir)
	}
	if c.Setup != nil && c.Setup.Config.Datastore() == k3s.Etcd && !c.Setup.Config.Joins() {
		fmt.Fprintln(w, "Unless it has `peers`, as from a cluster file, this server's config starts a new cluster. "+
			"To have it rejoin the present one, first set `server` to another server's URL "+
			"in its config in "+layout.ConfigMount+".")
	}
	if err := confirm(); err != nil {
		return err
	}
	if partition := configpart.Of(m.Root, boot); boot.Sealed() {
		err = trust.Reset(m.Root, boot.Disk, partition, appliedConfig(m.Root))
	} else {
		err = markForReset(m.Root, partition.Write)
	}
	if err != nil {
		return err
	}
	return c.Reboot(ctx)
}

// appliedConfig returns nil if there is none, or it is damaged.
func appliedConfig(root string) *sources.Applied {
	if a := sources.Read(root).Applied; a != nil && len(a.Data) > 0 {
		return a
	}
	return nil
}

func markForReset(root string, write partitionWriter) error {
	if a := appliedConfig(root); a != nil {
		text, _ := json.Marshal(a) // it has only plain types
		if err := write(carriedName, text); err != nil {
			return fmt.Errorf("cannot keep the config from kiln apply on the config partition: %w", err)
		}
	}
	if err := write(layout.ResetMarker, nil); err != nil {
		return fmt.Errorf("cannot leave the marker on the config partition: %w", err)
	}
	return nil
}

// takeCarried ends what markForReset began. A power cut may have come before the marker, and left the state whole.
func takeCarried(root string, write partitionWriter) error {
	text, err := os.ReadFile(root + layout.ConfigMount + "/" + carriedName)
	if len(text) == 0 {
		return store.UnlessMissing(err)
	}
	if sources.Read(root).Applied == nil {
		var a sources.Applied
		if json.Unmarshal(text, &a) != nil {
			return fmt.Errorf("%s/%s is damaged; delete it, reboot and run kiln apply", layout.ConfigMount, carriedName)
		}
		if err := a.Save(root); err != nil {
			return err
		}
	}
	_ = write(carriedName, nil) // a copy that stays is not read while the state has its own
	return nil
}
