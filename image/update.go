package image

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"kiln/image/disk"
	"kiln/image/disk/format"
	"kiln/internal/progress"
	"kiln/internal/update"
	"kiln/internal/verity"
)

func isUpdate(file string) bool { return strings.EqualFold(filepath.Ext(file), update.Extension) }

// writeUpdate writes the image's update to path. A nil key leaves it unsigned.
func (o opened) writeUpdate(ctx context.Context, path string, key ed25519.PrivateKey, report *progress.Reporter) error {
	in, err := o.Update(o.file)
	if err != nil {
		return err
	}
	if key != nil && !slices.Contains(o.Manifest.PublicKeys, update.PublicHalf(key)) {
		report.Warnf("signing.publicKeys lacks the key that signs this update, " +
			"so a node that runs it will refuse the next one from that key")
	}
	step := report.Start("packing the update for "+in.Board, o.HashOffset())
	defer step.End()
	in.Key, in.Root = key, io.TeeReader(in.Root, step)
	return format.WriteFile(path, func(out *os.File) error { return update.Write(ctx, out, in) })
}

// openUpdate unpacks the root of an update into a temporary file. The image has no partition table.
func openUpdate(ctx context.Context, path string, report *progress.Reporter) (opened, error) {
	defer report.Start("unpacking "+path, 0).End()
	file, err := format.TempRaw()
	if err != nil {
		return opened{}, err
	}
	var built *disk.Image
	if err = unpackRoot(ctx, path, file); err == nil {
		built, err = disk.ReadSlot(file)
	}
	if err != nil {
		return opened{}, errors.Join(fmt.Errorf("%s: %w", path, err), file.Close())
	}
	return opened{built, file}, nil
}

// unpackRoot fills slot as a node would from the update at path.
func unpackRoot(ctx context.Context, path string, slot update.Target) error {
	archive, err := update.OpenArchive(path)
	if err != nil {
		return err
	}
	defer archive.Close()
	catalog, err := update.Open(ctx, archive)
	if err != nil {
		return err
	}
	boards := catalog.Boards()
	if len(boards) > 1 {
		return fmt.Errorf("it holds %s; name one board's file", strings.Join(boards, " and "))
	}
	u, err := catalog.Get(ctx, boards[0])
	if err != nil {
		return err
	}
	boot, err := format.TempRaw()
	if err != nil {
		return err
	}
	defer boot.Close()
	noSeeds := func(func(io.Reader) error) error { return nil }
	if err := u.Fetch(ctx, update.Job{Root: slot, Boot: boot, Seeds: noSeeds}); err != nil {
		return err
	}
	root, err := verity.Append(ctx, slot, slot, u.RootBlocks)
	if err == nil && root != u.Root() {
		return errors.New("the root does not match its hash; copy or build the update again")
	}
	return err
}
