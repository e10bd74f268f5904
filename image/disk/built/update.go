package built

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

// IsUpdate tells an update from an image by the file's name.
func IsUpdate(file string) bool { return strings.EqualFold(filepath.Ext(file), update.Extension) }

// WriteUpdate writes the image's update to path. A nil key leaves it unsigned.
func (i *Image) WriteUpdate(ctx context.Context, path string, key ed25519.PrivateKey) error {
	in, err := i.Update(i.File)
	if err != nil {
		return err
	}
	if key != nil && !slices.Contains(i.Manifest.PublicKeys, update.PublicHalf(key)) {
		i.report.Warnf("signing.publicKeys lacks the key that signs this update, " +
			"so a node that runs it will refuse the next one from that key")
	}
	step := i.report.Start("packing the update for "+in.Board, i.HashOffset())
	defer step.End()
	in.Key, in.Root = key, io.TeeReader(in.Root, step)
	return format.WriteFile(path, func(out *os.File) error { return update.Write(ctx, out, in) })
}

// OpenUpdate unpacks the root of an update into a temporary file. The image has no partition table.
func OpenUpdate(ctx context.Context, path string, report *progress.Reporter) (*Image, error) {
	defer report.Start("unpacking "+path, 0).End()
	file, err := format.TempRaw()
	if err != nil {
		return nil, err
	}
	var image *disk.Image
	if err = unpackRoot(ctx, path, file); err == nil {
		image, err = disk.ReadSlot(file)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), file.Close())
	}
	return &Image{image, file, report}, nil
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
	if err := u.Fetch(ctx, update.Job{Root: slot, Boot: boot}); err != nil {
		return err
	}
	root, err := verity.Append(ctx, slot, slot, u.RootBlocks)
	if err == nil && root != u.Root() {
		return errors.New("the root does not match its hash; copy or build the update again")
	}
	return err
}
