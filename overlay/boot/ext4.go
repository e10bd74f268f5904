//go:build linux

package boot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"kiln/internal/layout"
)

// minGrowth is more than the odd end of a partition that ext4 cannot use.
const minGrowth = 16 * layout.MiB

// mountState formats or checks the state partition, mounts it, and grows it to fill its room.
func mountState(d *disk) error {
	device, fresh := d.partition(layout.StatePartition), layout.IsFresh(d.table)
	f, err := os.OpenFile(d.path(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	p := d.table.Find(layout.StatePartition)
	size := p.Size
	if fresh {
		if err := eraseIfReset(f, d.table, say); err != nil {
			return fmt.Errorf("cannot erase the state on %s: %w", device, err)
		}
		say("first boot: formatting %s of state on %s", layout.FormatSize(p.Size), device)
		err = formatState(device)
	} else if size, err = ext4Size(section(f, p)); err == nil {
		err = checkState(device, layout.RunDir)
	} else {
		err = damagedState(device, err)
	}
	if err != nil {
		return err
	}
	if err := mount(device, layout.StateMount, "ext4", unix.MS_NOATIME, "errors=remount-ro"); err != nil {
		return err
	}
	if err := openState(layout.StateMount); err != nil {
		return err
	}
	if fresh {
		if err := carryOver(); err != nil {
			return err
		}
		return clearMarker(f, d.table)
	}
	// This goes by the sizes, not by whether the table has just changed, so it also ends a growth
	// that was cut short. While mounted, ext4 grows under its journal.
	if p.Size-size >= minGrowth {
		say("growing the state to %s", layout.FormatSize(p.Size))
		if err := runTool(nil, "resize2fs", device); err != nil {
			say("warning: %v", err)
		}
	}
	return nil
}

func formatState(device string) error {
	// Discarding a large card takes minutes. The journal is zeroed all the same: on a used disk
	// old blocks in it could be replayed after a power cut.
	return runTool(nil, "mkfs.ext4", "-q", "-F", "-L", layout.StateLabel, "-b", "4096", "-m", "1",
		"-J", "size=64", "-E", "lazy_itable_init=1,nodiscard", device)
}

// checkState replays the journal and makes the repairs that are safe without a person.
func checkState(device, scratch string) error {
	// With no battery, the clock is still behind the last mount. That is no reason for a full check.
	config := scratch + "/e2fsck.conf"
	if err := os.WriteFile(config, []byte("[options]\nbroken_system_clock = true\n"), 0o644); err != nil {
		return err
	}
	defer func() { _ = os.Remove(config) }()
	slow := time.AfterFunc(10*time.Second, func() { say("checking the state on %s", device) })
	defer slow.Stop()
	err := runTool([]string{"E2FSCK_CONFIG=" + config}, "e2fsck", "-p", device)
	const repaired = 3 // exit statuses up to this say that all is well now
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok {
		return err
	} else if exit.Exited() && exit.ExitCode() <= repaired {
		return nil
	}
	return damagedState(device, err)
}

func damagedState(device string, cause error) error {
	return fmt.Errorf("the state on %s is damaged, and was not formatted; repair it with e2fsck from another system, or flash the disk to start afresh\n%w", device, cause)
}

// ext4Size returns the size in bytes that a file system's superblock gives.
func ext4Size(r io.ReaderAt) (int64, error) {
	const magic, feature64Bit = 0xef53, 0x80
	super, le := make([]byte, 1024), binary.LittleEndian
	if _, err := r.ReadAt(super, 1024); err != nil {
		return 0, err
	}
	if le.Uint16(super[0x38:]) != magic {
		return 0, errors.New("it has no ext4 superblock")
	}
	blocks := int64(le.Uint32(super[0x04:]))
	if le.Uint32(super[0x60:])&feature64Bit != 0 {
		blocks |= int64(le.Uint32(super[0x150:])) << 32
	}
	return blocks * 1024 << le.Uint32(super[0x18:]), nil
}

// runTool runs one of the root's own programs.
func runTool(env []string, name string, args ...string) error {
	cmd := exec.Command("/usr/sbin/"+name, args...)
	cmd.Env = append([]string{"PATH=/usr/sbin:/usr/bin"}, env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w\n%s", name, strings.Join(args, " "), err, bytes.TrimSpace(out))
	}
	return nil
}
