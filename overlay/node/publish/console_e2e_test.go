//go:build e2e && linux

package publish

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"kiln/e2e/k3stest"
	"kiln/internal/diag"
	"kiln/overlay/node/addons/addonstest"
	"kiln/overlay/node/report"
)

// getty runs agetty on a folder's files, with its own /run and logs. Its login shows the name and waits.
const getty = `mount --bind "$1/run" /run; mount -t tmpfs none /var/log; echo the boot log
exec agetty --noclear --nohostname --issue-file "$1/etc/issue" --login-program "$1/login" - vt220`

// TestConsoleUnderAgetty has tmux as the terminal at the end of a serial line.
func TestConsoleUnderAgetty(t *testing.T) {
	p := &Publisher{Root: t.TempDir()}
	addonstest.Write(t, p.Root+"/run/agetty.reload", "")
	addonstest.Must(t, os.WriteFile(p.Root+"/login", []byte("#!/bin/sh\necho \"session of $2\"; exec cat\n"), 0o700))
	tmux := func(args ...string) string {
		t.Helper()
		out, err := exec.Command("tmux", append([]string{"-f", os.DevNull, "-S", p.Root + "/tmux"}, args...)...).Output()
		if err != nil {
			t.Fatalf("tmux %s: %v; install tmux, and run the test as root", args[0], err)
		}
		return string(out)
	}
	draw := func(name string) {
		r := report.Report{Hostname: name, Health: &report.Health{}}
		for range 30 {
			r.Diagnostics.Warnf(diag.Pos{}, "one of many")
		}
		addonstest.Must(t, p.draw(r))
	}
	shows := func(want string) {
		t.Helper()
		k3stest.Eventually(t, 20*time.Second, func() error {
			screen := tmux("capture-pane", "-p")
			if !strings.HasPrefix(screen, "Name  ") || strings.Count(screen, "login:") != 1 ||
				!strings.Contains(screen, want) {
				return fmt.Errorf("want one screen with %q:\n%s", want, screen)
			}
			return nil
		})
	}
	draw(`first\n\e{red}`)
	tmux("new-session", "-d", "-x80", "-y24", "unshare", "--mount", "sh", "-ec", getty, "getty", p.Root)
	t.Cleanup(func() { tmux("kill-server") })
	shows(`first\n\e{red}`)
	redraw := func(name string) {
		time.Sleep(time.Second) // agetty watches only once it has shown its prompt
		draw(name)
	}
	redraw("second")
	shows("second")

	// agetty takes a second to redraw.
	tmux("send-keys", "ran")
	shows("login: ran")
	redraw("third")
	time.Sleep(2 * time.Second)
	shows("second")
	// A stray key holds the screen only until the line is given up.
	tmux("send-keys", "C-u", "Enter")
	shows("third")

	tmux("send-keys", "rancher", "Enter")
	shows("session of rancher")
	before := tmux("capture-pane", "-p")
	redraw("fourth")
	time.Sleep(2 * time.Second)
	if after := tmux("capture-pane", "-p"); after != before {
		t.Errorf("the session was drawn over:\n%s", after)
	}
}

func TestAnnounceSparesASession(t *testing.T) {
	for active, terminal := range map[string]string{"tty0 ttyS0\n": "ttyS0", "ttyS0 tty0\n": "tty2"} {
		p := &Publisher{Root: t.TempDir()}
		for file, text := range map[string]string{
			"/sys/class/tty/console/active": active, "/sys/class/tty/tty0/active": "tty2\n",
			"/dev/console": "", "/dev/" + terminal: "",
		} {
			addonstest.Write(t, p.Root+file, text)
		}
		p.Announce("before")
		addonstest.Must(t, os.Chown(p.Root+"/dev/"+terminal, 1000, -1))
		p.Announce("during")
		if text, err := os.ReadFile(p.Root + "/dev/console"); string(text) != "kiln: before\r\n" {
			t.Errorf("%s: the console has %q (%v)", terminal, text, err)
		}
	}
}
