//go:build linux

package installer

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"

	"kiln/internal/efivar"
	"kiln/internal/gpt"
	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/overlay/boot/console"
	"kiln/overlay/boot/kernel"
)

// The formats here are those of the UEFI specification's chapters "Boot Manager" and "Device Path Protocol".
const (
	entryTitle = "kiln"
	// titleOffset is past the entry's flags and the length of its path.
	titleOffset = 6
)

var (
	le        = binary.LittleEndian
	bootOrder = efivar.Global("BootOrder")
)

// AddBootEntry has UEFI firmware start a boot partition before all else. Some firmware tries no disk that lacks
// an entry, and most would go back to the installer.
func AddBootEntry(boot *gpt.Partition) {
	changeEntries(func(dir efivar.Dir) error { return addEntry(dir, boot) })
}

// MoveBootEntry has an installer's entry, if there is one, follow a partition that a first boot has given a new GUID.
func MoveBootEntry(old gpt.GUID, boot *gpt.Partition) {
	changeEntries(func(dir efivar.Dir) error { return moveEntry(dir, old, boot) })
}

func changeEntries(change func(dir efivar.Dir) error) {
	if err := kernel.WriteVariables(change); err != nil {
		console.Say("warning: cannot make a UEFI boot entry, so put the disk first in the firmware's boot order: %v", err)
	}
}

func moveEntry(dir efivar.Dir, old gpt.GUID, boot *gpt.Partition) error {
	number, err := entryNumber(dir)
	if err != nil {
		return err
	}
	if !bytes.Contains(dir.Get(entry(number)), old[:]) {
		return nil
	}
	return addEntry(dir, boot)
}

func addEntry(dir efivar.Dir, boot *gpt.Partition) error {
	number, err := entryNumber(dir)
	if err != nil {
		return err
	}
	if err := dir.Set(entry(number), loadOption(boot)); err != nil {
		return err
	}
	old, err := dir.Read(bootOrder)
	if err != nil {
		return err
	}
	order := le.AppendUint16(nil, number)
	for other := range slices.Chunk(old, 2) {
		if !bytes.Equal(other, order[:2]) {
			order = append(order, other...)
		}
	}
	return dir.Set(bootOrder, order)
}

func entry(number uint16) efivar.Variable { return efivar.Global(fmt.Sprintf("Boot%04X", number)) }

// entryNumber returns that of an earlier install's entry, so that they do not pile up, or else a free one.
func entryNumber(dir efivar.Dir) (uint16, error) {
	names, err := store.Names(string(dir))
	if err != nil {
		return 0, err
	}
	taken := map[uint16]bool{}
	for _, name := range names {
		var number uint16
		if _, err := fmt.Sscanf(name, "Boot%04X-"+efivar.GlobalGUID, &number); err != nil {
			continue
		}
		option := dir.Get(entry(number)) // one that cannot be read is another's
		if bytes.HasPrefix(option[min(titleOffset, len(option)):], efivar.Wide(entryTitle)) {
			return number, nil
		}
		taken[number] = true
	}
	var number uint16
	for taken[number] {
		number++
	}
	return number, nil
}

// loadOption names the partition by its GUID alone, so the disk may move to another port.
func loadOption(boot *gpt.Partition) []byte {
	const active, media, hardDrive, filePath, isGPT, end, whole = 1, 4, 1, 4, 2, 0x7f, 0xff
	node := func(kind, subtype byte, data []byte) []byte {
		return append(le.AppendUint16([]byte{kind, subtype}, uint16(4+len(data))), data...)
	}
	place := le.AppendUint32(nil, uint32(boot.Number))
	place = le.AppendUint64(le.AppendUint64(place, uint64(boot.Start/gpt.SectorSize)), uint64(boot.Size/gpt.SectorSize))
	loader := bytes.ReplaceAll(efivar.Wide(layout.LoaderPath(runtime.GOARCH)), []byte("/"), []byte(`\`))
	path := slices.Concat(
		node(media, hardDrive, slices.Concat(place, boot.ID[:], []byte{isGPT, isGPT})),
		node(media, filePath, loader),
		node(end, whole, nil))
	return slices.Concat(le.AppendUint16(le.AppendUint32(nil, active), uint16(len(path))), efivar.Wide(entryTitle), path)
}
