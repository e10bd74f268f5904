//go:build linux

package health

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// pageOutProgram has the kernel reclaim the program's code and constants. Most served only to read the
// config, and the rest is read again as it is needed. A failure costs only that memory.
func pageOutProgram() {
	program, _ := os.Executable()
	maps, _ := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(maps)) {
		var start, end uintptr
		var mode string
		_, err := fmt.Sscanf(line, "%x-%x %s", &start, &end, &mode)
		if err == nil && !strings.Contains(mode, "w") && strings.HasSuffix(line, " "+program+"\n") {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_PAGEOUT)
		}
	}
}
