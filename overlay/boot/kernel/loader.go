//go:build linux

package kernel

import (
	"strings"

	"golang.org/x/sys/unix"

	"kiln/internal/efivar"
	"kiln/internal/gpt"
	"kiln/internal/layout"
)

// Loader is what systemd-boot or GRUB says of this boot. It is zero without them, and where the firmware
// shows Linux no variables.
type Loader struct {
	// Partition is the one that it was started from.
	Partition gpt.GUID
	// Entry is the name of the entry that it has started.
	Entry string
	// SecureBoot says that the firmware enforces it, and Measured that the UKI's stub has found a TPM.
	SecureBoot, Measured bool
}

// ReadLoader reads systemd-boot's variables, or GRUB's kernel arguments.
func ReadLoader(d *Drivers) Loader {
	if layout.UnderBIOS() {
		return parseLoader(d.cmdline)
	}
	d.Load("efivarfs")
	if unix.Mount("efivarfs", efivars, "efivarfs", unix.MS_RDONLY, "") != nil {
		return Loader{}
	}
	defer func() { _ = unix.Unmount(efivars, unix.MNT_DETACH) }() // systemd mounts it its own way
	return readLoader(efivar.Machine)
}

func parseLoader(cmdline string) (l Loader) {
	for arg := range strings.FieldsSeq(cmdline) {
		if id, ok := strings.CutPrefix(arg, layout.PartitionArg); ok {
			l.Partition, _ = gpt.ParseGUID(id) // it is empty if GRUB could not read the table
		} else if entry, ok := strings.CutPrefix(arg, layout.EntryArg); ok {
			l.Entry = entry
		}
	}
	return l
}

func readLoader(variables efivar.Dir) Loader {
	// These hold ASCII as UTF-16.
	read := func(name string) string {
		return strings.ReplaceAll(string(variables.Get(efivar.Loader(name))), "\x00", "")
	}
	id, _ := gpt.ParseGUID(read("LoaderDevicePartUUID"))
	return Loader{
		Partition: id, Entry: read("LoaderEntrySelected"),
		SecureBoot: variables.SecureBoot(), Measured: read("StubPcrKernelImage") != "",
	}
}
