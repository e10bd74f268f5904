//go:build linux

package installer

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"

	"kiln/internal/gpt"
	"kiln/internal/layout"
)

// copyImage turns a disk into what flashing the installer's image would have made of it. The table
// goes first and comes back last, so that an install that is cut short leaves nothing to boot.
func copyImage(
	dst gpt.Device, size int64, src io.ReaderAt, from *gpt.Table, cmdline layout.Cmdline, stamp []byte,
) error {
	head := from.Find(layout.HeadPartition).Section(src)
	if sum, err := digest(head); err != nil {
		return err
	} else if sum != cmdline.Install {
		return fmt.Errorf("the installer is damaged: %s does not match its hash", layout.HeadPartition)
	}
	slot := from.Find(layout.SlotAPartition).Section(src)
	if err := cmdline.Root.Check(context.Background(), slot); err != nil {
		return fmt.Errorf("the installer is damaged: %w", err)
	}
	table, err := gpt.Read(head, head.Size())
	if err != nil {
		return err
	}
	table.DiskSize = size

	// The end also holds the marks of RAID and the like.
	for _, at := range []int64{size - layout.MiB, 0} {
		if _, err := dst.WriteAt(make([]byte, layout.MiB), at); err != nil {
			return err
		}
	}
	if err := dst.Sync(); err != nil {
		return err
	}
	for _, piece := range []struct {
		at   int64
		data *io.SectionReader
	}{
		{0, io.NewSectionReader(head, 0, gpt.BootCodeSize)},
		{gpt.HeadSize, io.NewSectionReader(head, gpt.HeadSize, head.Size()-gpt.HeadSize)},
		{layout.ConfigStart, from.Find(layout.ConfigPartition).Section(src)},
		{layout.SlotStart, slot},
	} {
		if err := copyAndCompare(dst, piece.at, piece.data); err != nil {
			return err
		}
	}
	if _, err := dst.WriteAt(stamp, layout.StampStart); err != nil {
		return err
	}
	return gpt.Write(dst, table)
}

// copyAndCompare goes piece by piece, so that a slow medium is read once even when memory is short.
func copyAndCompare(dst gpt.Device, at int64, src *io.SectionReader) error {
	const pieceSize = 32 * layout.MiB
	want, got := make([]byte, min(pieceSize, src.Size())), make([]byte, min(pieceSize, src.Size()))
	for done := int64(0); done < src.Size(); done += pieceSize {
		n := min(pieceSize, src.Size()-done)
		if read, err := src.ReadAt(want[:n], done); int64(read) < n {
			return err
		}
		if _, err := dst.WriteAt(want[:n], at+done); err != nil {
			return err
		}
		if err := dst.Sync(); err != nil {
			return err
		}
		if _, err := dst.ReadAt(got[:n], at+done); err != nil {
			return err
		}
		if !bytes.Equal(got[:n], want[:n]) {
			return fmt.Errorf("the disk does not give back what was written to it, near byte %d", at+done)
		}
	}
	return nil
}

func digest(r *io.SectionReader) (string, error) {
	h := sha256.New()
	_, err := io.CopyBuffer(h, io.NewSectionReader(r, 0, r.Size()), make([]byte, layout.MiB))
	return fmt.Sprintf("%x", h.Sum(nil)), err
}
