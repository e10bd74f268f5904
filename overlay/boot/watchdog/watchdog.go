//go:build linux

// Package watchdog restarts a machine that hangs while its image is on trial. The kernel's software
// watchdog, which every board has, covers a hung init. A board's own covers a hung kernel.
package watchdog

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"kiln/internal/store"
)

// Interval is how often Pet must be called. Some boards' watchdogs count no further than 15 s.
const Interval = 2 * time.Second

const class = "/sys/class/watchdog"

func attribute(name, key string) string {
	text, _ := os.ReadFile(filepath.Join(class, name, key))
	return strings.TrimSpace(string(text))
}

func isSoft(name string) bool { return attribute(name, "identity") == "Software Watchdog" }

func names() []string {
	all, _ := store.Names(class) // none until a driver is loaded
	return all
}

// Start starts the software watchdog, and leaves it running.
func Start(timeout time.Duration) error {
	for _, name := range names() {
		if isSoft(name) {
			f, err := os.OpenFile("/dev/"+name, os.O_WRONLY, 0)
			if err != nil {
				return err
			}
			defer f.Close()
			return unix.IoctlSetPointerInt(int(f.Fd()), unix.WDIOC_SETTIMEOUT, int(timeout.Seconds()))
		}
	}
	return errors.New("the kernel has no softdog")
}

// Pack is the watchdogs that this process keeps quiet.
type Pack map[string]*os.File

// Pet takes on the watchdogs that have appeared, and puts all off.
func (p Pack) Pet() {
	for _, name := range names() {
		// One that cannot be stopped would restart the node after its trial. One that is busy is systemd's.
		if p[name] == nil && attribute(name, "nowayout") == "0" {
			p[name], _ = os.OpenFile("/dev/"+name, os.O_WRONLY, 0)
		}
		_, _ = p[name].WriteString(".")
	}
}

// Release stops the watchdogs. With keepSoft the software one runs on, in case the shutdown hangs.
func (p Pack) Release(keepSoft bool) {
	for name, f := range p {
		if !keepSoft || !isSoft(name) {
			_, _ = f.WriteString("V") // without this letter, closing leaves it running
		}
		_ = f.Close()
		delete(p, name)
	}
}
