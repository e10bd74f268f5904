// Package drive reads files from the ISO 9660 and FAT drives of a machine in place, with no mount.
package drive

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/fat12"
	"github.com/diskfs/go-diskfs/filesystem/fat16"
	"github.com/diskfs/go-diskfs/filesystem/fat32"
	"github.com/diskfs/go-diskfs/filesystem/iso9660"

	"kiln/internal/yamldoc"
)

// volume is what is needed of a file system.
type volume interface {
	fs.ReadDirFS
	Label() string
}

// Drive is a block device with ISO 9660 or FAT on it.
type Drive struct {
	Name, Label string
	ISO         bool

	file   *os.File
	volume volume
	// err says why a device with a label cannot be read.
	err error
}

// notSeeds matches the sysfs paths of devices that are no hardware of the node. A workload's volume
// could otherwise pass for the node's seed.
var notSeeds = regexp.MustCompile(`/virtual/block/|/session\d+/|/rbd/|/nvme-fabrics/`)

// OpenAll opens every drive of the machine below root that could hold a seed. The caller closes each.
func OpenAll(root string) []*Drive {
	devices, _ := os.ReadDir(root + "/sys/class/block")
	var drives []*Drive
	for _, device := range devices {
		if target, _ := os.Readlink(root + "/sys/class/block/" + device.Name()); notSeeds.MatchString(target) {
			continue
		}
		// Without O_NONBLOCK, opening a CD drive closes its tray and waits for a disc.
		f, err := os.OpenFile(root+"/dev/"+device.Name(), os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			continue
		}
		d := &Drive{Name: "/dev/" + device.Name(), file: f}
		// A hybrid ISO shows in a disk and in its first partition.
		if d.open(); d.Label == "" && d.volume == nil || slices.ContainsFunc(drives, d.isPartOf) {
			d.Close()
			continue
		}
		drives = append(drives, d)
	}
	return drives
}

// Close releases the device.
func (d *Drive) Close() {
	_ = d.file.Close() // It was only read.
}

func (d *Drive) isPartOf(disk *Drive) bool {
	return d.ISO && disk.ISO && d.Label == disk.Label && strings.HasPrefix(d.Name, disk.Name)
}

// Where the two formats keep their marks and labels.
const (
	isoDescriptor = 16 * 2048
	isoLabel      = isoDescriptor + 40
	fatMark       = 510
	fat16Label    = 43
	fat32Label    = 71
)

func (d *Drive) open() {
	defer asError(&d.err)
	head := make([]byte, isoLabel+32)
	if n, _ := d.file.ReadAt(head, 0); n < 512 {
		return
	}
	size, _ := d.file.Seek(0, io.SeekEnd)
	storage := file.New(d.file, true)
	label := func(offset, length int) string { return strings.Trim(string(head[offset:offset+length]), " \x00") }
	switch {
	case bytes.HasPrefix(head[isoDescriptor:], []byte("\x01CD001")):
		d.ISO, d.Label = true, label(isoLabel, 32)
		d.volume, d.err = orNil(iso9660.Read(storage, size, 0, 2048))
		return
	case !bytes.HasPrefix(head[fatMark:], []byte{0x55, 0xaa}):
		return
	case bytes.HasPrefix(head[fat32Label+11:], []byte("FAT32")):
		d.Label = label(fat32Label, 11)
		d.volume, d.err = orNil(fat32.Read(storage, size, 0, 512))
	case bytes.HasPrefix(head[fat16Label+11:], []byte("FAT")):
		d.Label = label(fat16Label, 11)
		if d.volume, d.err = orNil(fat12.Read(storage, size, 0, 512)); d.err != nil {
			d.volume, d.err = orNil(fat16.Read(storage, size, 0, 512))
		}
	}
	// Windows changes only the label in the root folder.
	if d.volume != nil && strings.TrimSpace(d.volume.Label()) != "" {
		d.Label = strings.TrimSpace(d.volume.Label())
	}
}

func orNil[V volume](v V, err error) (volume, error) {
	if err != nil {
		return nil, err
	}
	return v, nil
}

// asError catches the panics that the library has on a damaged file system.
func asError(err *error) {
	if recover() != nil {
		*err = errors.New("its file system is damaged; make the drive again")
	}
}

// Get reads a file, by any of the names that tools and editors make of the given one.
func (d *Drive) Get(name string) (_ []byte, err error) {
	defer asError(&err)
	if d.err != nil {
		return nil, fmt.Errorf("%s: %w", d.Name, d.err)
	}
	found, size := ".", int64(0)
	for wanted := range strings.SplitSeq(name, "/") {
		entries, err := d.volume.ReadDir(found)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", d.Name, err)
		}
		i := slices.IndexFunc(entries, func(e fs.DirEntry) bool { return e.Name() == wanted })
		if i < 0 {
			i = slices.IndexFunc(entries, func(e fs.DirEntry) bool { return sameName(e.Name(), wanted) })
		}
		if i < 0 {
			return nil, fmt.Errorf("%s: %w", name, fs.ErrNotExist)
		}
		info, err := entries[i].Info()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", d.Name, err)
		}
		found, size = path.Join(found, entries[i].Name()), info.Size()
	}
	return d.read(found, size)
}

// read takes a file in one piece: from the middle of a FAT cluster, the library reads past a file's end.
func (d *Drive) read(name string, size int64) ([]byte, error) {
	if size > yamldoc.MaxSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", name, yamldoc.MaxSize>>20)
	}
	f, err := d.volume.Open(name)
	if err == nil {
		defer f.Close()
		data := make([]byte, size)
		if _, err = io.ReadFull(f, data); err == nil {
			return data, nil
		}
	}
	return nil, fmt.Errorf("%s: %w", d.Name, err)
}

var addedEnding = regexp.MustCompile(`(\.(txt|ya?ml|json?)?)*(;1)?$`)

// sameName sees through letter case, an ending that an editor added, and plain ISO 9660's short names.
func sameName(onDrive, wanted string) bool {
	fold := func(name string) string {
		return strings.ReplaceAll(addedEnding.ReplaceAllString(strings.ToLower(name), ""), "_", "-")
	}
	onDrive, wanted = fold(onDrive), fold(wanted)
	return onDrive == wanted || len(onDrive) == 8 && strings.HasPrefix(wanted, onDrive)
}
