//go:build linux

package kernel

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"kiln/internal/gpt"
)

// BlockDevice is a whole disk or drive with a medium in it.
type BlockDevice struct {
	// Name is the kernel's, such as sda.
	Name string
	Size int64
}

// Path returns its device file.
func (b BlockDevice) Path() string { return "/dev/" + b.Name }

// IsCDROM reports whether it is an optical drive.
func (b BlockDevice) IsCDROM() bool { return strings.HasPrefix(b.Name, "sr") }

// Attribute returns one of its files in sysfs, or "".
func (b BlockDevice) Attribute(name string) string {
	return readText("/sys/block/" + b.Name + "/" + name)
}

// PartitionPath names a partition as the kernel does: sda1, but nvme0n1p1.
func (b BlockDevice) PartitionPath(number int) string {
	if last := b.Name[len(b.Name)-1]; '0' <= last && last <= '9' {
		return fmt.Sprintf("%sp%d", b.Path(), number)
	}
	return fmt.Sprintf("%s%d", b.Path(), number)
}

func listBlockDevices() (found []BlockDevice) {
	entries, _ := os.ReadDir("/sys/block")
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), "loop") || strings.HasPrefix(e.Name(), "dm-") {
			continue
		}
		b := BlockDevice{Name: e.Name()}
		sectors, _ := strconv.ParseInt(b.Attribute("size"), 10, 64)
		b.Size = sectors * gpt.SectorSize
		// The paths of a multipath NVMe disk are hidden, and have no device file.
		if _, err := os.Stat(b.Path()); err == nil && b.Size > 0 && b.Attribute("hidden") != "1" {
			found = append(found, b)
		}
	}
	return found
}

// readText returns the trimmed content of a small file, or "" if there is none.
func readText(name string) string {
	data, _ := os.ReadFile(name)
	return strings.TrimSpace(string(data))
}
