//go:build linux

package console

import (
	"errors"
	"io"
	"os"
	"time"
)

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
