//go:build linux

package installer

import (
	"os"
	"strings"
	"testing"

	"kiln/internal/efivar"
	"kiln/internal/gpt"
	"kiln/internal/layout"
	"kiln/overlay/boot/disktest"
)

func TestBootEntry(t *testing.T) {
	dir := efivar.Dir(t.TempDir())
	t.Setenv("EFIVARFS_PATH", string(dir)+"/") // efibootmgr then reads no real firmware
	boot := disktest.Flashed(t, 8*gib, "one").Table().Find(layout.BootPartition)
	must(t, moveEntry(dir, boot.ID, boot))
	if files, err := os.ReadDir(string(dir)); len(files) != 0 {
		t.Errorf("a disk that was flashed gets %v (%v)", files, err)
	}
	must(t, addEntry(dir, boot))
	flashed := boot.ID
	boot.ID = gpt.RandomGUID()
	must(t, moveEntry(dir, flashed, boot))
	must(t, moveEntry(dir, gpt.RandomGUID(), &gpt.Partition{Name: "another disk's"}))
	wantText(t, disktest.Tool(t, "efibootmgr", "-v"), "BootOrder: 0000 Boot0000* kiln HD(1,GPT,"+boot.ID.String()+
		",0x8000,0x100000)", `\EFI\BOOT\BOOT`)

	// The firmware's own entries, one of which has no place in the order.
	other := strings.Replace(string(loadOption(boot)), "n\x00\x00\x00", "n\x002\x00\x00\x00", 1)
	for _, number := range []uint16{0, 1, 0x1a} {
		must(t, dir.Set(entry(number), []byte(other)))
	}
	must(t, dir.Set(bootOrder, []byte{0x1a, 0, 0, 0}))
	for range 2 {
		boot.ID = gpt.RandomGUID()
		must(t, addEntry(dir, boot))
		wantText(t, disktest.Tool(t, "efibootmgr", "-v"), "BootOrder: 0002,001A,0000 Boot0000* kiln2", "Boot0001* kiln2",
			"Boot0002* kiln HD(1,GPT,"+boot.ID.String(), "Boot001A* kiln2")
	}
	if files, err := os.ReadDir(string(dir)); len(files) != 5 {
		t.Errorf("a second install leaves %v (%v)", files, err)
	}
}
