//go:build linux

package boot

import (
	"bytes"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"kiln/internal/gpt"
	"kiln/internal/layout"
)

// eraseIfReset makes the state partition read as zeros, if a reset has asked for that.
func eraseIfReset(disk *os.File, t *gpt.Table, say func(string, ...any)) error {
	if t.Find(layout.SlotAPartition).Attributes&eraseMarker == 0 {
		return nil
	}
	p := t.Find(layout.StatePartition)
	say("erasing %s of state", layout.FormatSize(p.Size))
	// A discard also frees the blocks in flash memory or in a VM's disk file, but promises nothing.
	span := [2]uint64{uint64(p.Start), uint64(p.Size)}
	_, _, _ = unix.Syscall(unix.SYS_IOCTL, disk.Fd(), unix.BLKDISCARD, uintptr(unsafe.Pointer(&span)))
	// On a disk this promises zeros, and fails unless the disk can make them by itself.
	if unix.Fallocate(int(disk.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, p.Start, p.Size) != nil {
		shown := time.Now()
		err := overwrite(disk, p, func(done int64) {
			if time.Since(shown) > 10*time.Second {
				say("erasing: %d%%", done*100/p.Size)
				shown = time.Now()
			}
		})
		if err != nil {
			return err
		}
	}
	return disk.Sync()
}

// overwrite writes zeros only where there are none, which spares a card's time and wear.
func overwrite(disk gpt.Device, p *gpt.Partition, progress func(done int64)) error {
	piece, zeros := make([]byte, layout.MiB), make([]byte, layout.MiB)
	for done := int64(0); done < p.Size; done += layout.MiB {
		n := min(layout.MiB, p.Size-done)
		if _, err := disk.ReadAt(piece[:n], p.Start+done); err != nil || !bytes.Equal(piece[:n], zeros[:n]) {
			if _, err := disk.WriteAt(zeros[:n], p.Start+done); err != nil {
				return err
			}
		}
		progress(done + n)
	}
	return nil
}
