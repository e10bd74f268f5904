package flash

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"kiln/image/disk/erofs"
	"kiln/image/disk/fat"
	"kiln/image/disk/format"
	"kiln/image/root/tree"
	"kiln/internal/gpt"
	"kiln/internal/layout"
	"kiln/internal/verity"
)

const (
	flashConfig = "#cloud-config\r\nhostname: edge-1\r\n"
	smallSlotAt = layout.MiB + fat.MinSize
)

// writeSmallImage writes a config partition and a slot with only a manifest, which is all that Write reads.
func writeSmallImage(t *testing.T, path string, attributes uint64) {
	t.Helper()
	table := &gpt.Table{DiskSize: smallSlotAt + 2*layout.MiB}
	table.Add(gpt.Partition{Name: layout.ConfigPartition, Type: gpt.TypeBasicData, Start: layout.MiB, Size: fat.MinSize})
	table.Add(gpt.Partition{
		Name: layout.SlotAPartition, Type: gpt.TypeLinux, Start: smallSlotAt, Size: layout.MiB, Attributes: attributes,
	})
	err := format.WriteFile(path, func(f *os.File) error {
		root, slot, date := tree.New(), io.NewOffsetWriter(f, smallSlotAt), time.Unix(1_750_000_000, 0)
		addErr := root.Add(tree.File(layout.ManifestFile, 0o644, tree.Text(`{"format": 1, "name": "small"}`), "test"))
		blocks, rootErr := erofs.Write(t.Context(), slot, root, date, io.Discard)
		_, treeErr := verity.Append(t.Context(), slot, io.NewSectionReader(f, smallSlotAt, layout.MiB), blocks)
		config := fat.Volume{Start: layout.MiB, Size: fat.MinSize, Label: layout.ConfigLabel, Date: date}
		return errors.Join(addErr, rootErr, treeErr, fat.Write(f, config), gpt.Write(f, table))
	})
	if err != nil {
		t.Fatal(err)
	}
}

// enterFlashFolder moves to a folder with a.img, an empty disk, good.yaml and bad.yaml.
func enterFlashFolder(t *testing.T) {
	t.Helper()
	t.Chdir(t.TempDir())
	writeSmallImage(t, "a.img", layout.FirstBootMarker)
	if err := errors.Join(os.WriteFile("disk", nil, 0o600), os.Truncate("disk", 8_000_000_000),
		os.WriteFile("good.yaml", []byte(flashConfig), 0o600),
		os.WriteFile("bad.yaml", []byte("hostname: [\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
}

func toolOutput(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := exec.Command(name, args...).Output()
	if err != nil {
		t.Fatalf("%s %v: %v", name, args, err)
	}
	return string(out)
}

func TestFlashPutsTheConfigOnTheDisk(t *testing.T) {
	enterFlashFolder(t)
	toolOutput(t, "zstd", "-q", "a.img")
	toolOutput(t, "cp", "a.img", "before.img")
	for _, name := range []string{"a.img.zst", "a.img"} {
		var shown string
		o := Options{Image: name, Device: "disk", Config: "good.yaml", Confirm: func(target *Target) error {
			shown = fmt.Sprint(target.Model, ", ", target.Size, ", ", target.HoldsState())
			return nil
		}}
		var said strings.Builder
		o.Progress = &said
		if err := Write(t.Context(), o); err != nil || shown != "plain file, 8000000000, false" {
			t.Fatalf("%s gives %v, after showing %v", name, err, shown)
		}
		if !strings.Contains(said.String(), "nobody can log in") {
			t.Errorf("a config with no key gives no warning:\n%s", &said)
		}
		if got := toolOutput(t, "mtype", "-i", fmt.Sprint("disk@@", layout.MiB), "::config.yaml"); got != flashConfig {
			t.Errorf("the disk's config is %q", got)
		}
	}
	toolOutput(t, "cmp", "a.img", "before.img")
}

func TestARefusedFlashWritesNothing(t *testing.T) {
	enterFlashFolder(t)
	writeSmallImage(t, "booted.img", 0)
	writeSmallImage(t, "short.img", layout.FirstBootMarker)
	if err := os.Truncate("short.img", smallSlotAt+layout.MiB); err != nil {
		t.Fatal(err)
	}
	// The last byte of the root's first block is one that nothing reads but the hash.
	damaged, err := os.ReadFile("a.img")
	if err != nil {
		t.Fatal(err)
	}
	damaged[smallSlotAt+verity.BlockSize-1]++
	if err := os.WriteFile("damaged.img", damaged, 0o600); err != nil {
		t.Fatal(err)
	}
	toolOutput(t, "zstd", "-q", "damaged.img")
	decline := func(*Target) error { return errors.New("declined") }
	for want, o := range map[string]Options{
		".img: the root does":  {Image: "damaged.img", Device: "disk"},
		".zst: the root does":  {Image: "damaged.img.zst", Device: "disk"},
		"bad.yaml:":            {Image: "a.img", Device: "disk", Config: "bad.yaml"},
		"absent.yaml":          {Image: "a.img", Device: "disk", Config: "absent.yaml"},
		"not a raw kiln image": {Image: "disk", Device: "a.img"},
		"is the image itself":  {Image: "a.img", Device: "./a.img"},
		"has booted":           {Image: "booted.img", Device: "disk"},
		"cut short":            {Image: "short.img", Device: "disk"},
		"too small":            {Image: "a.img", Device: "good.yaml"},
		"declined":             {Image: "a.img", Device: "disk", Confirm: decline},
	} {
		long := time.Unix(1, 0)
		if err := os.Chtimes(o.Device, long, long); err != nil {
			t.Fatal(err)
		}
		if err := Write(t.Context(), o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if info, err := os.Stat(o.Device); err != nil || !info.ModTime().Equal(long) {
			t.Errorf("%q: the disk was written to: %v", want, err)
		}
	}
}
