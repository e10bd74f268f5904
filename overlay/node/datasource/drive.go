package datasource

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

// drive is a block device with ISO 9660 or FAT on it. It is read in place, with no mount.
type drive struct {
	name, label string
	iso         bool
	file        *os.File
	volume      volume
	// err says why a device with a label cannot be read.
	err error
}

// notSeeds matches the sysfs paths of devices that are no hardware of the node. A workload's volume
// could otherwise pass for the node's seed.
var notSeeds = regexp.MustCompile(`/virtual/block/|/session\d+/|/rbd/|/nvme-fabrics/`)

// drives opens every drive that could hold a seed.
func (l *loader) drives() []*drive {
	devices, _ := os.ReadDir(l.path("/sys/class/block"))
	var drives []*drive
	for _, device := range devices {
		if target, _ := os.Readlink(l.path("/sys/class/block/" + device.Name())); notSeeds.MatchString(target) {
			continue
		}
		// Without O_NONBLOCK, opening a CD drive closes its tray and waits for a disc.
		f, err := os.OpenFile(l.path("/dev/"+device.Name()), os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			continue
		}
		d := &drive{name: "/dev/" + device.Name(), file: f}
		// A hybrid ISO shows in a disk and in its first partition.
		if d.open(); d.label == "" && d.volume == nil || slices.ContainsFunc(drives, d.isPartOf) {
			_ = f.Close() // It was only read.
			continue
		}
		drives = append(drives, d)
	}
	return drives
}

func (d *drive) isPartOf(disk *drive) bool {
	return d.iso && disk.iso && d.label == disk.label && strings.HasPrefix(d.name, disk.name)
}

// Where the two formats keep their marks and labels.
const (
	isoDescriptor = 16 * 2048
	isoLabel      = isoDescriptor + 40
	fatMark       = 510
	fat16Label    = 43
	fat32Label    = 71
)

func (d *drive) open() {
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
		d.iso, d.label = true, label(isoLabel, 32)
		d.volume, d.err = orNil(iso9660.Read(storage, size, 0, 2048))
		return
	case !bytes.HasPrefix(head[fatMark:], []byte{0x55, 0xaa}):
		return
	case bytes.HasPrefix(head[fat32Label+11:], []byte("FAT32")):
		d.label = label(fat32Label, 11)
		d.volume, d.err = orNil(fat32.Read(storage, size, 0, 512))
	case bytes.HasPrefix(head[fat16Label+11:], []byte("FAT")):
		d.label = label(fat16Label, 11)
		if d.volume, d.err = orNil(fat12.Read(storage, size, 0, 512)); d.err != nil {
			d.volume, d.err = orNil(fat16.Read(storage, size, 0, 512))
		}
	}
	// Windows changes only the label in the root folder.
	if d.volume != nil && strings.TrimSpace(d.volume.Label()) != "" {
		d.label = strings.TrimSpace(d.volume.Label())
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

// get reads a file, by any of the names that tools and editors make of the given one.
func (d *drive) get(name string) (_ []byte, err error) {
	defer asError(&err)
	if d.err != nil {
		return nil, fmt.Errorf("%s: %w", d.name, d.err)
	}
	found, size := ".", int64(0)
	for wanted := range strings.SplitSeq(name, "/") {
		entries, err := d.volume.ReadDir(found)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", d.name, err)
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
			return nil, fmt.Errorf("%s: %w", d.name, err)
		}
		found, size = path.Join(found, entries[i].Name()), info.Size()
	}
	return d.read(found, size)
}

// read takes a file in one piece: from the middle of a FAT cluster, the library reads past a file's end.
func (d *drive) read(name string, size int64) ([]byte, error) {
	if size > yamldoc.MaxSize {
		return nil, tooLarge(name)
	}
	f, err := d.volume.Open(name)
	if err == nil {
		defer f.Close()
		data := make([]byte, size)
		if _, err = io.ReadFull(f, data); err == nil {
			return data, nil
		}
	}
	return nil, fmt.Errorf("%s: %w", d.name, err)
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
