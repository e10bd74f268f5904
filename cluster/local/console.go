package local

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

// errPoweredOff says that a node turned itself off.
var errPoweredOff = errors.New("the VM has powered off")

// nodeLine matches what kiln's own programs write on a console.
var nodeLine = regexp.MustCompile(`\bkiln(?:-init)?: ([^\r\n\x1b]+)`)

// watch passes on what a node says of itself on its console, until it goes off or ctx ends.
func (c *cluster) watch(ctx context.Context, name string, machine *vm.Machine) error {
	log, err := os.Open(machine.ConsoleLog())
	if err != nil {
		return err
	}
	defer log.Close()
	for reader, line := bufio.NewReader(log), ""; ; {
		more, err := reader.ReadString('\n')
		if line += more; err == nil {
			if match := nodeLine.FindStringSubmatch(line); match != nil {
				c.report.Printf("  %s: %s", name, match[1])
			}
			line = ""
			continue
		}
		select {
		case <-ctx.Done():
			return nil
		case <-machine.Exited():
			return cmp.Or(machine.Err(), errPoweredOff)
		case <-time.After(time.Second):
		}
	}
}
