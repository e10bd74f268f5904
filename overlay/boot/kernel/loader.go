//go:build linux

package kernel

import (
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"kiln/internal/gpt"
)

const (
	efivars    = "/sys/firmware/efi/efivars"
	loaderGUID = "4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
)

// Loader is what systemd-boot says of this boot. It is zero without systemd-boot, and where the firmware
// shows Linux no variables.
type Loader struct {
	// Partition is the one that it was started from.
	Partition gpt.GUID
	// Entry is the name of the entry that it has started.
	Entry string
}

// ReadLoader reads systemd-boot's variables.
func ReadLoader(d *Drivers) Loader {
	d.Load("efivarfs")
	if unix.Mount("efivarfs", efivars, "efivarfs", unix.MS_RDONLY, "") != nil {
		return Loader{}
	}
	defer func() { _ = unix.Unmount(efivars, unix.MNT_DETACH) }() // systemd mounts it its own way
	return readLoader(os.DirFS(efivars))
}

func readLoader(variables fs.FS) Loader {
	// A variable is four bytes of attributes and then, in these, ASCII as UTF-16.
	read := func(name string) string {
		data, _ := fs.ReadFile(variables, name+"-"+loaderGUID)
		return strings.ReplaceAll(string(data[min(4, len(data)):]), "\x00", "")
	}
	id, _ := gpt.ParseGUID(read("LoaderDevicePartUUID"))
	return Loader{Partition: id, Entry: read("LoaderEntrySelected")}
}
