package image

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"kiln/boards"
	"kiln/image/disk"
	"kiln/image/disk/built"
	"kiln/image/disk/format"
	"kiln/image/root/sbom"
	"kiln/image/root/tree"
	"kiln/internal/layout"
	"kiln/k3s"
)

// writeAll writes each board's image into dir, in each format.
func (b *builder) writeAll(ctx context.Context, all []*parts, dir string, chosen []*outputFormat) ([]Built, error) {
	var results []Built
	var sets []format.Set
	for _, p := range all {
		stem := b.stem(p.board)
		set, result := format.Set{Mark: stem + sbom.Extension}, Built{Board: p.board.Name}
		for _, f := range formats {
			set.Names = append(set.Names, stem+f.extension)
		}
		for _, f := range chosen {
			if f.check != nil {
				if err := f.check(*p.board); err != nil {
					return nil, err
				}
			}
			result.Files = append(result.Files, filepath.Join(dir, stem+f.extension))
		}
		for _, component := range b.spec.Distribution().Omitted(p.manifest.Components) {
			result.Omitted = append(result.Omitted, component.Name)
		}
		sets, results = append(sets, set), append(results, result)
	}
	batch, err := format.StartBatch(ctx, dir, sets, b.progress)
	if err != nil {
		return nil, err
	}
	defer batch.Close()
	for _, p := range all {
		if err := b.write(ctx, p, batch, chosen); err != nil {
			return nil, err
		}
	}
	return results, batch.Commit(ctx)
}

// stem starts the name of each file of a board.
func (b *builder) stem(board *boards.Board) string { return b.spec.Name + "-" + board.Name }

// write adds a board's files to a batch.
func (b *builder) write(ctx context.Context, p *parts, batch *format.Batch, chosen []*outputFormat) error {
	stem := batch.Path(b.stem(p.board))
	raw, keepRaw := stem+rawFormat.extension, slices.Contains(chosen, rawFormat)
	if !keepRaw {
		defer os.Remove(raw)
	}
	var rootHash string
	err := format.WriteFile(raw, func(out *os.File) (err error) {
		if rootHash, err = disk.Write(ctx, out, b.diskInput(p)); err != nil || !keepRaw {
			return err
		}
		return batch.AddWhileSyncing(ctx, raw, out)
	})
	if err != nil {
		return err
	}
	finished, err := built.Open(ctx, raw, b.progress)
	if err != nil {
		return err
	}
	defer finished.Close()
	for _, f := range chosen {
		if f == rawFormat {
			continue
		}
		if err := f.write(ctx, rawImage{finished, b.diskInput(p), b.key}, stem+f.extension); err != nil {
			return err
		}
		if err := batch.Add(ctx, stem+f.extension); err != nil {
			return err
		}
	}
	if err := writeSBOM(p, rootHash, stem+sbom.Extension); err != nil {
		return err
	}
	return batch.Add(ctx, stem+sbom.Extension)
}

func writeSBOM(p *parts, rootHash, path string) error {
	var programs []tree.Content
	binDir := k3s.Of(p.manifest).BinDir
	for _, e := range slices.Concat(p.Root.Under(binDir), p.Root.Under("/usr/bin"), p.Root.Under("/usr/local")) {
		if e.Mode.IsRegular() && e.Mode&0o100 != 0 && e.Content.Size > layout.MiB {
			programs = append(programs, e.Content)
		}
	}
	text, err := sbom.Of(p.manifest, rootHash, programs)
	if err != nil {
		return err
	}
	return format.WriteFile(path, func(out *os.File) error {
		_, err := out.Write(text)
		return err
	})
}

func (b *builder) diskInput(p *parts) disk.Input {
	return disk.Input{
		Manifest: p.manifest, Board: *p.board, Root: p.Root, Kernel: p.Kernel, Initramfs: p.Initramfs,
		Stub: p.Stub, Loader: p.Loader, BootFiles: p.BootFiles, Blobs: p.Blobs,
		Args: b.spec.Kernel.Args, Progress: b.progress,
	}
}
