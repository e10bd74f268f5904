//go:build linux

// Package publish shows a node's reports: in a file, in the journal, on the console and on the config
// partition.
package publish

import (
	"encoding/json"
	"errors"
	"log"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/overlay/node/configpart"
	"kiln/overlay/node/host"
	"kiln/overlay/node/report"
	"kiln/overlay/node/supervisor"
)

const (
	// StatusFile holds the last report as JSON.
	StatusFile = layout.RunDir + "/status.json"
	// LastBootName is the file on the config partition that holds it as text.
	LastBootName = "last-boot.txt"
)

// Publisher shows what is new in each report.
type Publisher struct {
	// Root stands before every path. It is empty on a node.
	Root   string
	System host.System
	// Device is that of the config partition.
	Device string
	// Last is the report that was last shown.
	Last report.Report

	banner, lastBoot string
}

// Publish shows a report, unless it is like the last.
func (p *Publisher) Publish(r report.Report) {
	if reflect.DeepEqual(r, p.Last) {
		return
	}
	text, err := json.Marshal(r)
	if err == nil {
		err = store.Write(p.Root+StatusFile, text, 0o644)
	}
	for _, d := range r.Diagnostics {
		if !slices.Contains(p.Last.Diagnostics, d) {
			p.Announce(string(d.Severity) + ": " + d.Error())
		}
	}
	if r.K3s.Summary() != p.Last.K3s.Summary() {
		p.Announce("k3s is " + diag.Printable(r.K3s.Summary()))
	}
	if err := errors.Join(err, p.showBanner(r), p.writeLastBoot(r)); err != nil {
		log.Printf("cannot publish the node's status: %v", err)
	}
	p.Last = r
}

// Announce writes a line to the journal and the console.
func (p *Publisher) Announce(line string) {
	log.Print(line)
	// A console that is missing or stopped must not hold up the node.
	console, err := unix.Open(p.Root+"/dev/console", unix.O_WRONLY|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == nil {
		_, _ = unix.Write(console, []byte("kiln: "+line+"\r\n"))
		_ = unix.Close(console)
	}
}

func (p *Publisher) showBanner(r report.Report) error {
	// agetty reads a backslash as the start of an escape.
	banner := strings.NewReplacer(`\`, `\\`, "\x1b", `\e`).Replace(report.Clear + r.Screen())
	if banner == p.banner {
		return nil
	}
	p.banner = banner
	// Writing the second file is what agetty --reload does.
	return errors.Join(
		store.Write(p.Root+"/etc/issue", []byte(banner), 0o644),
		os.WriteFile(p.Root+"/run/agetty.reload", nil, 0o600),
	)
}

// writeLastBoot leaves the report where it can be read with the disk in another machine. It passes
// over k3s's starts, to write seldom.
func (p *Publisher) writeLastBoot(r report.Report) error {
	r.Addons = nil
	text := r.String()
	passing := r.K3s.State == supervisor.StateStarting && slices.Equal(r.Diagnostics, p.Last.Diagnostics)
	if text == p.lastBoot || passing && p.lastBoot != "" || !p.System.Mounted(layout.ConfigMount) {
		return nil
	}
	p.lastBoot = text
	now := time.Now().UTC().Format(time.DateTime)
	text = "Written by kiln-node at " + now + " UTC, by the node's clock.\n\n" + text
	return configpart.Write(p.Device, LastBootName, []byte(strings.ReplaceAll(text, "\n", "\r\n")))
}
