//go:build linux

// Package console lets the init talk to whoever is at the machine, on any of its consoles.
package console

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// openConsoles opens every console that the kernel has; /dev/console is only the last of them.
func openConsoles(flags int) []*os.File {
	var open []*os.File
	names, _ := os.ReadFile("/sys/class/tty/console/active") // absent until /sys is mounted
	for name := range strings.FieldsSeq(string(names)) {
		// Without O_NONBLOCK a serial line with nothing on it could hold up the boot.
		if f, err := os.OpenFile("/dev/"+name, flags|unix.O_NOCTTY|unix.O_NONBLOCK, 0); err == nil {
			open = append(open, f)
		}
	}
	return open
}

// Show writes text to every console.
func Show(text string) {
	consoles := openConsoles(os.O_WRONLY)
	if len(consoles) == 0 {
		fmt.Fprint(os.Stderr, text)
	}
	for _, c := range consoles {
		_ = c.SetWriteDeadline(time.Now().Add(2 * time.Second)) // there is nowhere to report a console's faults
		fmt.Fprint(c, text)
		_ = c.Close()
	}
}

// Say writes a line to every console, and to the kernel's log for the journal to pick up.
func Say(format string, args ...any) {
	line := "kiln: " + fmt.Sprintf(format, args...) + "\n"
	Show(line)
	_ = os.WriteFile("/dev/kmsg", []byte("<15>"+line), 0) // at debug level, or the consoles would show it twice
}

// Stop leaves a last message on the screen. Were process 1 to exit, a panic would scroll it away.
func Stop(message string) {
	_ = os.WriteFile("/proc/sys/kernel/printk", []byte("1"), 0) // so would chatty drivers
	Say("%s", message)
	for {
		time.Sleep(time.Hour)
	}
}

// Keyboard reads the lines that are typed on any console.
type Keyboard struct {
	consoles []*os.File
	lines    chan string
}

// OpenKeyboard starts to read.
func OpenKeyboard() Keyboard {
	k := Keyboard{openConsoles(os.O_RDWR), make(chan string)}
	for _, c := range k.consoles {
		go func() {
			// Ctrl-D reads as the end of the file, and must not end the dialogue.
			for buf := make([]byte, 4096); ; time.Sleep(25 * time.Millisecond) {
				if n, err := c.Read(buf); err == nil {
					k.lines <- string(buf[:n])
				} else if !errors.Is(err, io.EOF) {
					return
				}
			}
		}()
	}
	return k
}

// Line waits for the next line.
func (k Keyboard) Line() string {
	for {
		select {
		case line := <-k.lines:
			return line
		case <-time.After(time.Hour): // with no console, the runtime would see a deadlock
		}
	}
}

// Close leaves the consoles to whoever reads them next.
func (k Keyboard) Close() {
	for _, c := range k.consoles {
		_ = c.Close() // only read from
	}
}
