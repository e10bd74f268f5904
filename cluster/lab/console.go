package lab

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"os"
	"regexp"
	"time"

	"kiln/cluster/vm"
)

// ErrPoweredOff says that a node turned itself off.
var ErrPoweredOff = errors.New("the VM has powered off")

// nodeLine matches what kiln's own programs write on a console.
var nodeLine = regexp.MustCompile(`\bkiln(?:-init)?: ([^\r\n\x1b]+)`)

func (l *Lab) watch(ctx context.Context, name string, machine *vm.Machine) error {
	log, err := os.Open(machine.ConsoleLog())
	if err != nil {
		return err
	}
	defer log.Close()
	for reader, line := bufio.NewReader(log), ""; ; {
		more, err := reader.ReadString('\n')
		if line += more; err == nil {
			if match := nodeLine.FindStringSubmatch(line); match != nil {
				l.Progress.Printf("  %s: %s", name, match[1])
			}
			line = ""
			continue
		}
		select {
		case <-ctx.Done():
			return nil
		case <-machine.Exited():
			return cmp.Or(machine.Err(), ErrPoweredOff)
		case <-time.After(time.Second):
		}
	}
}
