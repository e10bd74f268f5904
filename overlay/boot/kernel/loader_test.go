//go:build linux

package kernel

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kiln/internal/efivar"
	"kiln/internal/gpt"
)

func TestReadLoader(t *testing.T) {
	want := Loader{Partition: gpt.RandomGUID(), Entry: "kiln-trial.conf", SecureBoot: true, Measured: true}
	dir := efivar.Dir(t.TempDir())
	none := readLoader(dir)
	const guid = "-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
	for name, value := range map[string][]byte{
		"LoaderDevicePartUUID" + guid:                     efivar.Wide(strings.ToUpper(want.Partition.String())),
		"LoaderEntrySelected" + guid:                      efivar.Wide(want.Entry),
		"StubPcrKernelImage" + guid:                       []byte("1\x001\x00\x00\x00"),
		"SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c": {1},
	} {
		if err := os.WriteFile(filepath.Join(string(dir), name), append([]byte{6, 0, 0, 0}, value...), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if got := readLoader(dir); got != want || none != (Loader{}) {
		t.Errorf("the variables read as %v, want %v, and none as %v", got, want, none)
	}
}

func TestParseLoader(t *testing.T) {
	id := gpt.RandomGUID()
	for cmdline, want := range map[string]Loader{
		"BOOT_IMAGE=(uki)1+2 kiln.partition=" + id.String() + " kiln.entry=kiln-trial.conf a": {
			Partition: id, Entry: "kiln-trial.conf",
		},
		"kiln.partition= kiln.entry=default": {Entry: "default"},
		"kiln.roothash=1":                    {},
	} {
		if got := parseLoader(cmdline); got != want {
			t.Errorf("%s reads as %v", cmdline, got)
		}
	}
}

func TestPartitionPath(t *testing.T) {
	for name, want := range map[string]string{"sda": "/dev/sda5", "mmcblk0": "/dev/mmcblk0p5"} {
		if got := (BlockDevice{Name: name}).PartitionPath(5); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
