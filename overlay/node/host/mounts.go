//go:build linux

package host

import (
	"context"
	"fmt"
	"os"
	"strings"

	"kiln/internal/diag"
	"kiln/overlay/config/plan"
	"kiln/overlay/node/host/blank"
)

// Mount mounts what is not yet mounted. Its error says what the first missing mount lacks.
func (h *Host) Mount(ctx context.Context, mounts []plan.Mount) error {
	var first error
	for _, m := range mounts {
		if h.System.Mounted(m.Path) {
			continue
		}
		if err := h.mount(ctx, m); err != nil && first == nil {
			first = diag.Errorf(m.At, "%s is not mounted: %s", m.Path, writeFault(err))
		}
	}
	return first
}

func (h *Host) mount(ctx context.Context, m plan.Mount) error {
	formatted := false
	if strings.HasPrefix(m.Device, "/dev/") {
		var err error
		if formatted, err = (blank.Disks{Root: h.Root, Run: h.System.Run}).Prepare(ctx, m); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(h.path(m.Path), 0o755); err != nil {
		return err
	}
	if h.System.Run(ctx, "", "systemctl", "start", "--", m.Unit) == nil {
		return nil
	}
	if m.Format && !formatted {
		return fmt.Errorf("%s holds data, so it was not formatted, and it does not mount; "+
			"see journalctl -u %s", m.Device, m.Unit)
	}
	return fmt.Errorf("%s does not mount; see journalctl -u %s", m.Device, m.Unit)
}
