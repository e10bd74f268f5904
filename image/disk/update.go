package disk

import (
	"errors"
	"fmt"
	"io"

	"kiln/internal/layout"
	"kiln/internal/update"
)

// Update returns what goes into the update of an image that is read from r.
func (i *Image) Update(r io.ReaderAt) (update.Input, error) {
	in := update.Input{Description: update.Description{
		Summary: update.Summarize(i.Manifest, i.Volume), Arch: i.Manifest.Arch, Family: i.Manifest.Family,
	}}
	boot := i.Table.Find(layout.BootPartition)
	if boot == nil || i.Table.Find(layout.StatePartition) != nil {
		return in, errors.New("this is a node's disk; name an image as kiln build wrote it")
	}
	in.Root = io.NewSectionReader(r, i.Table.Find(layout.SlotAPartition).Start, i.HashOffset())
	files, _, err := readVolume(r, *boot)
	if err != nil {
		return in, fmt.Errorf("cannot read the boot partition: %w", err)
	}
	for _, f := range files {
		if f.IsDir {
			continue
		}
		data, err := f.Parts[0].ReadAll()
		if err != nil {
			return in, err
		}
		in.Files = append(in.Files, update.File{Path: f.Path[1:], Data: data})
	}
	return in, nil
}
