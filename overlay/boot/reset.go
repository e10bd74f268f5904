//go:build linux

package boot

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"kiln/internal/gpt"
	"kiln/internal/layout"
	"kiln/overlay/boot/console"
	"kiln/overlay/boot/kernel"
)

// obeyReset makes this boot a first one if the config partition has a reset marker. The marker goes
// first, so that it wipes the state once and never twice.
func (d *disk) obeyReset() error {
	if found, err := takeMarker(d.partition(layout.ConfigPartition)); err != nil {
		console.Say("warning: the state is not reset, as its marker cannot be removed: %v", err)
		return nil
	} else if !found || layout.IsFresh(d.table) {
		return nil
	}
	console.Say("the config partition asks for a reset")
	f, err := os.OpenFile(d.Path(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	return markForReset(f, d.table)
}

// eraseMarker is the GPT attribute that slot A carries, beside the first boot's, until a reset has
// ended. So an erasure that the power cuts is finished at the next boot.
const eraseMarker = layout.FirstBootMarker << 1

func markForReset(dev gpt.Device, t *gpt.Table) error {
	t.Find(layout.SlotAPartition).Attributes |= layout.FirstBootMarker | eraseMarker
	return gpt.Write(dev, t)
}

func takeMarker(device string) (found bool, err error) {
	const dir = layout.RunDir + "/config"
	defer os.Remove(dir)
	if kernel.Mount(device, dir, "vfat", unix.MS_RDONLY, "") != nil {
		return false, nil // kiln-node reports a partition that cannot be mounted
	}
	defer func() { err = errors.Join(err, unix.Unmount(dir, 0)) }()
	// Windows hides the extension that it adds. FAT ignores letter case.
	for _, name := range []string{layout.ResetMarker, layout.ResetMarker + ".txt"} {
		if info, err := os.Stat(dir + "/" + name); err != nil || info.IsDir() {
			continue
		}
		found = true
		if err := errors.Join(unix.Mount(device, dir, "", unix.MS_REMOUNT, ""), os.Remove(dir+"/"+name)); err != nil {
			return true, err
		}
	}
	return found, nil
}
