//go:build linux

package publish

import (
	"errors"
	"log"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"kiln/internal/store"
	"kiln/overlay/node/report"
)

// Announce writes a line to the journal, and to the main console unless somebody is logged in there.
func (p *Publisher) Announce(line string) {
	log.Print(line)
	if p.consoleInUse() {
		return
	}
	// A console that is missing or stopped must not hold up the node.
	console, err := unix.Open(p.Root+"/dev/console", unix.O_WRONLY|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == nil {
		_, _ = unix.Write(console, []byte("kiln: "+line+"\r\n"))
		_ = unix.Close(console)
	}
}

// consoleInUse goes by the terminal's owner: login gives it to the user, and agetty takes it back.
func (p *Publisher) consoleInUse() bool {
	name := "console"
	// Each of these two stands for another terminal.
	for _, alias := range []string{"console", "tty0"} {
		active, _ := os.ReadFile(p.Root + "/sys/class/tty/" + alias + "/active") // without it, nobody is logged in
		if names := strings.Fields(string(active)); name == alias && len(names) > 0 {
			name = names[len(names)-1]
		}
	}
	var stat unix.Stat_t
	return unix.Stat(p.Root+"/dev/"+name, &stat) == nil && int(stat.Uid) != os.Geteuid()
}

// issueEscapes are agetty's. With them the file itself steers no terminal.
var issueEscapes = strings.NewReplacer(`\`, `\\`, "\x1b", `\e`)

// draw leaves the screen to agetty, which shows it on every console that waits for a login, and on none
// where somebody has begun to type or is logged in.
func (p *Publisher) draw(r report.Report) error {
	if p.drawn != nil && r.LooksLike(*p.drawn) {
		return nil
	}
	// Writing the second file is what agetty --reload does.
	err := errors.Join(
		store.Write(p.Root+"/etc/issue", []byte(issueEscapes.Replace(report.Clear+r.Screen())), 0o644),
		os.WriteFile(p.Root+"/run/agetty.reload", nil, 0o600),
	)
	if err == nil {
		p.drawn = &r
	}
	return err
}
