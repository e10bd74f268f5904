//go:build linux

package boot

import (
	"errors"
	"os"
	"time"

	"kiln/internal/gpt"
	"kiln/internal/layout"
	"kiln/internal/verity"
	"kiln/overlay/boot/console"
	"kiln/overlay/boot/kernel"
)

// shortQuiet is how long no device must appear before the init trusts a disk that the firmware has
// named by a GUID of its own. Only a clone could match too.
const shortQuiet = 300 * time.Millisecond

func findBootDisk(w *kernel.Watcher, root verity.Volume, loader gpt.GUID) (*disk, error) {
	found, err := choose(nil, loader)
	for warned, looked := false, time.Now(); ; {
		// A disk may fail to read while it starts up, so look again until one is found.
		if w.Poll() || found == nil && time.Since(looked) > time.Second {
			found, err = choose(examineAll(w.Devices, root), loader)
			looked = time.Now()
		}
		quiet := kernel.LongQuiet
		if found != nil && loader != (gpt.GUID{}) && !layout.IsFresh(found.table) {
			quiet = shortQuiet
		}
		switch waited := time.Since(w.Began); {
		case found != nil && w.IsQuietFor(quiet):
			return found, nil
		case found == nil && (waited > kernel.DiskTimeout || errors.Is(err, errAmbiguous)):
			return nil, err
		case found == nil && waited > kernel.MaxSettle/2 && !warned:
			console.Say("waiting for the boot disk: %v", err)
			warned = true
		}
	}
}

func examineAll(devices []kernel.BlockDevice, root verity.Volume) (disks []*disk) {
	for _, b := range devices {
		if !b.IsCDROM() {
			disks = append(disks, open(b, root))
		}
	}
	return disks
}

func open(b kernel.BlockDevice, root verity.Volume) *disk {
	f, err := os.Open(b.Path())
	if err != nil {
		return &disk{BlockDevice: b, fault: err}
	}
	defer f.Close()
	return examine(b, f, root)
}
