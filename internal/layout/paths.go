// Package layout names the places on a disk and in a root that the builder and the node agree on.
package layout

// In the read-only root.
const (
	ManifestFile = "/usr/share/kiln/manifest.json"
	// BakedConfig is the spec's config file, the lowest source of cloud-config.
	BakedConfig = "/usr/share/kiln/config.yaml"
	// PackagedDir holds k3s's own manifests, laid out and templated as in its source.
	// It is absent where the k3s binary stages them itself.
	PackagedDir = "/usr/share/kiln/packaged"
	// ChartsDir holds chart archives for k3s's Helm controller.
	ChartsDir = "/usr/share/kiln/charts"
	AddonsDir = "/usr/share/kiln/addons"
	ImagesDir = "/usr/share/kiln/images"
	// FactoryDir holds, at their own paths below it, the image's files that belong on state.
	FactoryDir  = "/usr/share/kiln/factory"
	NodeProgram = "/usr/bin/kiln-node"
)

// Mount points, which the root holds as empty folders.
const (
	StateMount  = "/state"
	BootMount   = "/boot/efi"
	ConfigMount = "/boot/config"
)

// On a running node.
const (
	// StateDir holds what kiln remembers from boot to boot.
	StateDir = "/var/lib/kiln"
	// KeptFile holds what a node keeps under /etc. If it exists, the init has kiln-node restore that.
	KeptFile = StateDir + "/etc.json"
	RunDir   = "/run/kiln"
	// RootDevice is the verified root, as device-mapper names it.
	RootName   = "kiln-root"
	RootDevice = "/dev/mapper/" + RootName
	// BootFile holds the Boot that the init leaves for kiln-node.
	BootFile = RunDir + "/boot.json"
)

// The login that every node has.
const (
	LoginUser = "rancher"
	LoginID   = 1000
)

// StateDirs are the top-level folders that live on the state partition.
var StateDirs = []string{"/var", "/home", "/opt", "/root", "/srv", "/mnt", "/media"}

// OwnPersisted are the paths under /etc that live on state whatever the spec says, beside the distribution's.
var OwnPersisted = []string{"/etc/iscsi"}

// Boot says what the init found. Devices are paths under /dev.
type Boot struct {
	Disk         string `json:"disk"`
	BootDevice   string `json:"bootDevice"`
	ConfigDevice string `json:"configDevice"`
	StateDevice  string `json:"stateDevice"`
	Slot         string `json:"slot"`
	RootHash     string `json:"rootHash"`
	RootBlocks   int64  `json:"rootBlocks"`
	FirstBoot    bool   `json:"firstBoot"`
	// Trial means that the image was started on trial, with a watchdog.
	Trial bool `json:"trial,omitempty"`
	// SlotDevice holds the running root. IdleDevice is the other slot.
	SlotDevice string     `json:"slotDevice"`
	IdleDevice string     `json:"idleDevice"`
	IdleSize   int64      `json:"idleSize"`
	Encryption Encryption `json:"encryption,omitzero"`
}

// Sealed reports whether the state is encrypted. The node unlocks it by itself.
func (b Boot) Sealed() bool { return b.Encryption.Protection != "" && b.Encryption.Protection != Plain }

// RestoreJournal exists while a restore is swapping a cluster's files.
const RestoreJournal = StateDir + "/restore.json"
