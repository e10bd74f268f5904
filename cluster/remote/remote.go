// Package remote runs commands on nodes through the user's own ssh, so that agents, jump hosts and
// ssh_config work. Nothing here prompts, and a peer that falls silent ends in an error.
package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"kiln/internal/diag"
)

const (
	// maxOutput bounds what Output takes from a node.
	maxOutput = 128 << 20
	// sshFailure is the exit status that ssh keeps for its own errors.
	sshFailure = 255
)

// Command is a shell script that runs as root.
type Command struct {
	// Script is on command lines at both ends, so secrets belong in Stdin.
	Script string
	Stdin  io.Reader
	Stdout io.Writer
	// Stderr gets the node's bytes as they are. Pass them through diag.Printable before a terminal sees them.
	Stderr io.Writer
}

// ExitError is the failure of a script that a node has run.
type ExitError struct {
	Status int
	// Said is the end of its standard error, fit to print.
	Said string
}

func (e *ExitError) Error() string {
	if e.Said == "" {
		return fmt.Sprintf("its command ended with status %d", e.Status)
	}
	return e.Said
}

// UnreachableError is a failure to connect, log in or stay connected. The script may have run.
type UnreachableError struct {
	Reason string
	// WrongKey means that a machine answered, but not with a host key that is known to be the node's.
	WrongKey bool
}

func (e *UnreachableError) Error() string { return e.Reason }

// IsUnreachable reports whether err is an UnreachableError.
func IsUnreachable(err error) bool {
	_, ok := errors.AsType[*UnreachableError](err)
	return ok
}

// Run runs a command on a connection of its own, for as long as the node keeps answering.
func (c Conn) Run(ctx context.Context, command Command) error {
	return c.ssh(ctx, command, "--", c.destination, "sudo -n sh -ec "+shellescape.Quote(command.Script))
}

// Output returns what a short script prints.
func (c Conn) Output(ctx context.Context, script string) ([]byte, error) {
	return c.Exchange(ctx, script, nil)
}

// Exchange is Output with standard input. It gives up on a node that logs in and then says nothing.
func (c Conn) Exchange(ctx context.Context, script string, input []byte) ([]byte, error) {
	limit := c.timeout * 5 / 2
	ctx, cancel := context.WithTimeoutCause(ctx, limit,
		&UnreachableError{Reason: fmt.Sprintf("%s gave no answer within %s", c.Address, limit)})
	defer cancel()
	var out boundedBuffer
	err := c.Run(ctx, Command{Script: script, Stdin: bytes.NewReader(input), Stdout: &out})
	if out.overflow {
		return nil, errOverflow
	}
	return out.text, err
}

// Dial opens a TCP connection from the node, as to its own loopback. It lasts until it is closed.
func (c Conn) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	near, far := net.Pipe()
	// A file for input, as exec would wait for a copy from anything else.
	input, feed, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer cancel()
		defer feed.Close()
		_, _ = io.Copy(feed, far) // either end has closed
	}()
	go func() {
		defer far.Close()
		defer input.Close()
		_ = c.ssh(ctx, Command{Stdin: input, Stdout: far}, "-W", address, "--", c.destination) // near reads EOF
	}()
	return near, nil
}

func (c Conn) ssh(ctx context.Context, streams Command, args ...string) error {
	options := c.options()
	if c.HostKey != "" {
		file, err := c.writeKnownHosts()
		if err != nil {
			return err
		}
		defer os.Remove(file)
		options = append(options, c.pinOptions(file)...)
	}
	var said tail
	cmd := sshCommand(ctx, c.config, append(options, args...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = streams.Stdin, streams.Stdout, &said
	if streams.Stderr != nil {
		cmd.Stderr = io.MultiWriter(&said, streams.Stderr)
	}
	err := cmd.Run()
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay): // a jump host's master may keep standard error open
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case !exited:
		return err
	case exit.ExitCode() != sshFailure:
		return &ExitError{exit.ExitCode(), said.String()}
	}
	return c.explain(said.String())
}

func sshCommand(ctx context.Context, config string, args ...string) *exec.Cmd {
	if config != "" {
		args = append([]string{"-F", config}, args...)
	}
	cmd := exec.CommandContext(ctx, "ssh", args...)
	// BatchMode does not reach the ssh of a jump host, which would prompt on the terminal or the desktop.
	cmd.Env, cmd.WaitDelay = append(os.Environ(), "SSH_ASKPASS_REQUIRE=never"), time.Second
	detach(cmd)
	return cmd
}

// explain adds the remedy to ssh's words, which are all that tells its failures apart.
func (c Conn) explain(said string) *UnreachableError {
	wrongKey := strings.Contains(said, "Host key verification failed") || strings.Contains(said, "no matching host key")
	switch {
	case wrongKey && c.HostKey != "" && (!c.Proxied || strings.Contains(said, c.alias())): // and not the jump host's
		return &UnreachableError{fmt.Sprintf("the machine at %s has another host key than %s; correct the address, "+
			"adopt a cluster that was set up without this file (kiln apply --adopt), "+
			"or flash the machine with --node %[2]s, which erases it", c.Address, c.name), true}
	case wrongKey:
		said += "; log in once with ssh, to check the key and remember it"
	case strings.Contains(said, "Permission denied"):
		said += "; kiln cannot prompt, so load your key with ssh-add, or name it in ssh_config"
	case said == "":
		said = "the connection to " + c.Address + " was lost"
	}
	return &UnreachableError{Reason: said}
}

var errOverflow = fmt.Errorf("it printed more than %d MiB", maxOutput>>20)

type boundedBuffer struct {
	text     []byte
	overflow bool
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if b.overflow = len(b.text)+len(p) > maxOutput; b.overflow {
		return 0, errOverflow
	}
	b.text = append(b.text, p...)
	return len(p), nil
}

// tail keeps the end of a stream, where the cause of a failure stands.
type tail struct{ text []byte }

const tailBytes, tailLines = 1000, 3

func (t *tail) Write(p []byte) (int, error) {
	t.text = append(t.text, p...)
	t.text = t.text[max(len(t.text)-tailBytes, 0):]
	return len(p), nil
}

func (t *tail) String() string {
	lines := strings.FieldsFunc(string(t.text), func(r rune) bool { return r == '\n' || r == '\r' })
	lines = lines[max(len(lines)-tailLines, 0):]
	for i, line := range lines {
		lines[i] = strings.TrimSuffix(line, ".")
	}
	return diag.Printable(strings.Join(lines, "; "))
}
