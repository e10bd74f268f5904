//go:build linux

package upgrade

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/internal/update"
	"kiln/internal/verity"
	"kiln/overlay/boot/bootpart"
)

// Booted reads what this machine has booted.
func Booted() (boot layout.Boot, _ *manifest.Manifest, _ error) {
	text, err := os.ReadFile(layout.BootFile)
	if err == nil {
		err = json.Unmarshal(text, &boot)
	}
	if err != nil {
		return boot, nil, fmt.Errorf("this machine has not booted a kiln image: %w", err)
	}
	image, err := manifest.Read(layout.ManifestFile)
	return boot, image, err
}

// ThisNode returns the machine that this program runs on.
func ThisNode(boot layout.Boot, image *manifest.Manifest) (*Node, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, err
	}
	return &Node{
		Node: update.Node{
			Image:    update.Summarize(image, verity.Volume{DataBlocks: boot.RootBlocks, RootHash: boot.RootHash}),
			SlotSize: boot.IdleSize,
		},
		PublicKeys: image.PublicKeys, Preloaded: image.Images, BootID: strings.TrimSpace(string(id)),
		RunningSlot: boot.SlotDevice, IdleSlot: boot.IdleDevice, StateDir: layout.StateDir, RunDir: layout.RunDir,
		UseBoot: func(work func(bootpart.Partition) error) error { return bootpart.Use(boot.BootDevice, work) },
	}, nil
}
