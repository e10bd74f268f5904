//go:build linux

// Package disktest makes disks in sparse files, for tests of the init and the installer.
package disktest

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"kiln/internal/gpt"
	"kiln/internal/layout"
	"kiln/internal/verity"
)

// Must ends the test at an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantText checks that a value, printed, holds each of some texts.
func WantText(t *testing.T, got any, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(fmt.Sprint(got), want) {
			t.Errorf("want %q in: %v", want, got)
		}
	}
}

// Tool runs a program, and returns its output as one line.
func Tool(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
	return strings.Join(strings.Fields(string(out)), " ")
}

// Disk is a sparse file that stands for a disk.
type Disk struct {
	*os.File
	T *testing.T
	// Cmdline is that of the image that was flashed last.
	Cmdline layout.Cmdline
}

// Sync does nothing, which is faster.
func (d *Disk) Sync() error { return nil }

// Blank returns a disk of zeros.
func Blank(t *testing.T, size int64) *Disk {
	t.Helper()
	f, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	Must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	Must(t, f.Truncate(size))
	return &Disk{File: f, T: t}
}

// Flashed returns a disk with an image, which is made from its name.
func Flashed(t *testing.T, size int64, image string) *Disk {
	t.Helper()
	d := Blank(t, size)
	d.Flash(image)
	return d
}

// Flash writes what dd would of a small image: nothing past its end changes.
func (d *Disk) Flash(image string) {
	d.Cmdline.Root = d.WriteRoot(layout.SlotStart, image)
	table := &gpt.Table{ID: gpt.DeriveGUID(image), DiskSize: layout.SlotStart + 2*layout.MiB}
	for _, p := range []gpt.Partition{
		{Name: layout.BootPartition, Type: gpt.TypeESP, Start: layout.BootStart, Size: layout.BootSize},
		{Name: layout.ConfigPartition, Type: gpt.TypeBasicData, Start: layout.ConfigStart, Size: layout.ConfigSize},
		{Name: layout.SlotAPartition, Type: gpt.TypeLinux, Start: layout.SlotStart, Size: layout.MiB},
	} {
		p.ID = gpt.DeriveGUID(image + p.Name)
		table.Add(p)
	}
	table.Find(layout.SlotAPartition).Attributes = layout.FirstBootMarker
	Must(d.T, gpt.Write(d, table))
}

// WriteRoot writes the root of an image, with its hash tree.
func (d *Disk) WriteRoot(at int64, image string) verity.Volume {
	data := bytes.Repeat([]byte(image), 3*verity.BlockSize)[:3*verity.BlockSize]
	d.Put(at, data)
	root, err := verity.Append(d.T.Context(), io.NewOffsetWriter(d, at), bytes.NewReader(data), 3)
	Must(d.T, err)
	return root
}

// Put writes data at an offset.
func (d *Disk) Put(at int64, data []byte) {
	_, err := d.WriteAt(data, at)
	Must(d.T, err)
}

// Size returns the size in bytes.
func (d *Disk) Size() int64 {
	info, err := d.Stat()
	Must(d.T, err)
	return info.Size()
}

// Sgdisk runs that program on the disk.
func (d *Disk) Sgdisk(args ...string) string {
	return Tool(d.T, "sgdisk", append(args, d.Name())...)
}

// Table reads the disk's partition table.
func (d *Disk) Table() *gpt.Table {
	table, err := gpt.Read(d, d.Size())
	Must(d.T, err)
	return table
}
