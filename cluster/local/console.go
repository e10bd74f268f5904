package local

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"time"

	"kiln/cluster/vm"
	"kiln/overlay/node/report"
)

// errPoweredOff says that a node turned itself off.
var errPoweredOff = errors.New("the VM has powered off")

var (
	// nodeLine matches what kiln's own programs write on a console.
	nodeLine = regexp.MustCompile(`\bkiln(?:-init)?: ([^\r\n\x1b]+)`)
	// prompt follows a screen.
	prompt = regexp.MustCompile(`^[\w.-]+ login: `)
	// codes matches colours, which stay, and all else that could steer a terminal.
	codes = regexp.MustCompile(`(\x1b\[[0-9;]*m)|\x1b\[[ -?]*[@-~]|[^ -~\n]`)
)

// maxScreen ends a screen that was cut short, and so has no prompt.
const maxScreen = 24

// console parts the log of a serial console into a node's own lines and its screens.
type console struct {
	said, drew func(string)

	// line is the start of one that has not ended, and screen the lines of one that has not.
	line   string
	screen []string
}

// take takes more of the log, up to the end of a line at most.
func (c *console) take(more string) {
	c.line += more
	if c.screen != nil && prompt.MatchString(c.line) {
		c.drew(codes.ReplaceAllString(strings.Join(c.screen, ""), "$1"))
		c.screen = nil
	}
	if !strings.HasSuffix(c.line, "\n") {
		return
	}
	line := c.line
	c.line = ""
	if start := strings.Index(line, report.Clear+report.FirstHeading); start >= 0 {
		c.screen = []string{line[start+len(report.Clear):]}
	} else if c.screen != nil && len(c.screen) < maxScreen && !strings.HasPrefix(line, "kiln: ") {
		c.screen = append(c.screen, line)
	} else if match := nodeLine.FindStringSubmatch(line); match != nil {
		c.said(match[1])
	}
}

// watch passes on what a node says of itself on its console, until it goes off or ctx ends.
func (c *cluster) watch(ctx context.Context, name string, machine *vm.Machine) error {
	log, err := os.Open(machine.ConsoleLog())
	if err != nil {
		return err
	}
	defer log.Close()
	shown := console{said: func(line string) { c.report.Printf("  %s: %s", name, line) }, drew: func(string) {}}
	if c.Screen != nil && machine == c.machines[0] {
		shown.drew = c.Screen
	}
	for reader := bufio.NewReader(log); ; {
		more, err := reader.ReadString('\n')
		if shown.take(more); err == nil {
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
