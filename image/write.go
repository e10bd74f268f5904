package image

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"kiln/boards"
	"kiln/image/disk"
	"kiln/image/disk/format"
	"kiln/image/root/sbom"
	"kiln/image/root/tree"
	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/k3s"
)

// These formats are more than another spelling of the raw image.
const (
	installer  format.Format = "iso"
	updateFile format.Format = "update"
)

// Formats returns the names of the formats that Build writes.
func Formats() []string {
	var names []string
	for _, f := range format.All {
		names = append(names, string(f))
	}
	return append(names, string(installer), string(updateFile))
}

func chooseFormats(asked []string) ([]format.Format, error) {
	if len(asked) == 0 {
		return []format.Format{format.Raw}, nil
	}
	var chosen []format.Format
	for _, name := range asked {
		f := format.Format(strings.ToLower(name))
		if !slices.Contains(Formats(), string(f)) {
			return nil, fmt.Errorf("unknown format %q%s", name, diag.SuggestOrList(name, Formats()))
		}
		if !slices.Contains(chosen, f) {
			chosen = append(chosen, f)
		}
	}
	return chosen, nil
}

// extension returns the end of a file name for any of the formats that Build writes.
func extension(f format.Format) string {
	return cmp.Or(f.Extension(), "."+string(f))
}

// writeAll writes each board's image into dir, in each format.
func (b *builder) writeAll(ctx context.Context, all []*parts, dir string, formats []format.Format) ([]Built, error) {
	var results []Built
	var sets []format.Set
	for _, p := range all {
		if err := disk.CheckInstaller(*p.board); err != nil && slices.Contains(formats, installer) {
			return nil, err
		}
		stem := b.stem(p.board)
		set := format.Set{Mark: stem + sbom.Extension}
		for _, name := range Formats() {
			set.Names = append(set.Names, stem+extension(format.Format(name)))
		}
		built := Built{Board: p.board.Name, Omitted: omitted(p.manifest.Components)}
		for _, f := range formats {
			built.Files = append(built.Files, filepath.Join(dir, stem+extension(f)))
		}
		sets, results = append(sets, set), append(results, built)
	}
	batch, err := format.StartBatch(ctx, dir, sets, b.progress)
	if err != nil {
		return nil, err
	}
	defer batch.Close()
	for _, p := range all {
		if err := b.write(ctx, p, batch, formats); err != nil {
			return nil, err
		}
	}
	return results, batch.Commit(ctx)
}

// stem starts the name of each file of a board.
func (b *builder) stem(board *boards.Board) string { return b.spec.Name + "-" + board.Name }

// write adds a board's files to a batch.
func (b *builder) write(ctx context.Context, p *parts, batch *format.Batch, formats []format.Format) error {
	stem := batch.Path(b.stem(p.board))
	raw, keepRaw := stem+extension(format.Raw), slices.Contains(formats, format.Raw)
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
	for _, f := range formats {
		file := stem + extension(f)
		switch f {
		case format.Raw:
			continue
		case installer:
			err = b.writeInstaller(ctx, p, raw, file)
		case updateFile:
			err = b.writeUpdate(ctx, raw, file)
		default:
			err = b.convert(ctx, raw, f, file)
		}
		if err == nil {
			err = batch.Add(ctx, file)
		}
		if err != nil {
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
	for _, e := range slices.Concat(p.Root.Under(layout.K3sBinDir), p.Root.Under("/usr/bin"), p.Root.Under("/usr/local")) {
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

func (b *builder) convert(ctx context.Context, raw string, f format.Format, path string) error {
	built, err := open(ctx, raw, b.progress)
	if err != nil {
		return err
	}
	defer built.Close()
	source := format.Source{Data: built.file, Size: built.file.Size, DiskSize: max(built.MinDiskSize(), defaultDiskSize), Progress: b.progress}
	return source.Write(ctx, f, path)
}

func (b *builder) writeInstaller(ctx context.Context, p *parts, raw, path string) error {
	built, err := open(ctx, raw, b.progress)
	if err != nil {
		return err
	}
	defer built.Close()
	return format.WriteFile(path, func(out *os.File) error {
		return disk.WriteInstaller(ctx, out, b.diskInput(p), built.file, built.file.Size)
	})
}

func (b *builder) writeUpdate(ctx context.Context, raw, path string) error {
	built, err := open(ctx, raw, b.progress)
	if err != nil {
		return err
	}
	defer built.Close()
	return built.writeUpdate(ctx, path, b.key, b.progress)
}

func omitted(components []string) []string {
	names := []string{}
	for _, component := range k3s.Omitted(components) {
		names = append(names, component.Name)
	}
	return names
}
