//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	nodereport "kiln/overlay/node/report"
)

// An emulated node pays for every question with processor time that it needs for its work. So a
// wait reads the console if it can, which is free, and otherwise is one long command or watch.

// Time-outs are about three times what emulation takes.
const (
	bootTimeout  = 5 * time.Minute  // power-on to SSH
	readyTimeout = 12 * time.Minute // SSH to a Ready node, or that to a running pod
)

// eventually polls until try succeeds. A long wait asks less often.
func eventually(t testing.TB, what string, timeout time.Duration, try func() error) {
	t.Helper()
	poll(t, what, timeout, 5*time.Second, try)
}

func poll(t testing.TB, what string, timeout, longestPause time.Duration, try func() error) {
	t.Helper()
	began := time.Now()
	for {
		err := try()
		if err == nil {
			t.Logf("%s: after %s", what, time.Since(began).Round(time.Second))
			return
		}
		if time.Since(began) > timeout {
			t.Fatalf("%s: not within %s: %v", what, timeout, err)
		}
		time.Sleep(min(time.Second+time.Since(began)/10, longestPause))
	}
}

// holds returns an error unless a command's output has the wanted text.
func holds(want string) func(string, error) error {
	return func(out string, err error) error {
		if err == nil && !strings.Contains(out, want) {
			return fmt.Errorf("got %q, want %q in it", out, want)
		}
		return err
	}
}

// await is eventually, but gives up at once if the VM has gone.
func (n *node) await(what string, timeout time.Duration, try func() error) {
	n.t.Helper()
	eventually(n.t, what, timeout, n.whileOn(what, try))
}

func (n *node) whileOn(what string, try func() error) func() error {
	return func() error {
		select {
		case <-n.Exited():
			if err := try(); err != nil {
				n.t.Fatalf("%s: the VM is off: %v", what, errors.Join(n.Err(), err))
			}
			return nil
		default:
			return try()
		}
	}
}

var terminalCodes = regexp.MustCompile(`\x1b(\[[0-9;?=!]*[a-zA-Z]|[\]P][^\a\x1b]*(\a|\x1b\\)|[a-zA-Z])|\r`)

// console returns what the serial console has shown since power-on, or since the last call of reboot.
func (n *node) console() string { return readConsole(n.ConsoleLog(), n.consoleStart) }

func readConsole(log string, from int64) string {
	text, _ := os.ReadFile(log)
	return terminalCodes.ReplaceAllString(string(text[min(from, int64(len(text))):]), "")
}

// waitConsole waits for a pattern on the console, and returns its submatches.
func (n *node) waitConsole(pattern string) []string {
	n.t.Helper()
	return n.waitConsoleFor(bootTimeout, pattern)
}

func (n *node) waitConsoleFor(timeout time.Duration, pattern string) (match []string) {
	n.t.Helper()
	what, wanted := "the console shows "+pattern, regexp.MustCompile(pattern)
	poll(n.t, what, timeout, time.Second, n.whileOn(what, func() error {
		if match = wanted.FindStringSubmatch(n.console()); match == nil {
			return errors.New("not shown")
		}
		return nil
	}))
	return match
}

func (n *node) waitSSH() {
	n.t.Helper()
	poll(n.t, "SSH", bootTimeout, time.Second, n.whileOn("SSH", func() error {
		if strings.Contains(n.console(), cannotBoot) {
			n.t.Fatal("the init has given up")
		}
		_, err := n.try("true")
		return err
	}))
}

// nextContent prints a file once it differs from the input, or after 20 s. It starts no program but sleep.
const nextContent = `file=%s; IFS= read -rd '' seen
for _ in {1..20}; do [[ -r $file && $(<$file) != "$seen" ]] && break; sleep 1; done; printf %%s "$(<$file)"`

// awaitFile waits until accept takes the content of a file that the login user can read.
func (n *node) awaitFile(what, file string, timeout time.Duration, accept func(string, error) error) {
	n.t.Helper()
	seen := ""
	poll(n.t, what, timeout, time.Second, n.whileOn(what, func() (err error) {
		seen, err = n.exec(fmt.Sprintf(nextContent, file), strings.NewReader(seen), commandTimeout)
		return accept(seen, err)
	}))
}

// awaitReport waits for text in the daemon's report. The console shows the same, but wrapped and cut.
func (n *node) awaitReport(want string) {
	n.t.Helper()
	n.awaitFile("the report shows "+want, statusFile, readyTimeout, func(text string, err error) error {
		var r nodereport.Report
		err = cmp.Or(err, json.Unmarshal([]byte(text), &r))
		return holds(want)(r.String(), err)
	})
}

// awaitLog waits until this boot's journal of a unit has the wanted text.
func (n *node) awaitLog(unit, want string, timeout time.Duration) {
	n.t.Helper()
	// With no pipeline to wait for, the command ends at the first match.
	script := fmt.Sprintf("grep -qF '%s' <(exec timeout 60 journalctl -b -u %s -f -n all -o cat 2>&1)", want, unit)
	n.await("the journal shows "+want, timeout, func() error { _, err := n.try(script); return err })
}

// awaitEvent gives the daemon a minute to change what a command prints.
func (n *node) awaitEvent(script, want string) {
	n.t.Helper()
	n.await("the daemon notices: "+want, time.Minute, func() error { return holds(want)(n.try(script)) })
}
