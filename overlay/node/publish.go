//go:build linux

package node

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
	"kiln/overlay/node/addons/status"
	"kiln/overlay/node/host"
	"kiln/overlay/node/report"
	"kiln/overlay/node/route"
	"kiln/overlay/node/supervisor"
)

const (
	statusFile   = layout.RunDir + "/status.json"
	lastBootName = "last-boot.txt"
)

func (d *Daemon) report() report.Report {
	addons, serviceFaults := d.k3s.Findings()
	r := report.Report{
		Hostname:  d.hostname,
		Addresses: addresses(d.links()),
		Image: report.Image{
			Name: d.image.Name, Version: d.image.Version, Slot: d.boot.Slot, RootHash: d.boot.RootHash,
		},
		K3s:     report.K3s{Version: d.image.K3s.Version, Proven: d.supervisor.Proven()},
		Sources: d.sources,
		Addons:  append([]status.Addon{}, addons...),
	}
	r.K3s.AsConfigured = d.supervisor.AsConfigured()
	r.K3s.State, r.K3s.Detail = d.supervisor.State()
	if target := d.supervisor.Target(); target != nil {
		r.K3s.Role = string(target.Config.Role)
	}
	r.Diagnostics = append(append(diag.List{}, d.network.Faults()...), d.faults...)
	var err error
	if r.Upgrade, err = d.guard.Status(); err != nil {
		r.Diagnostics.Add(diag.Pos{}, err)
	}
	r.Upgrade.DeadlineSeconds = int(d.plan.UpgradeDeadline.Seconds())
	if d.unread != nil && d.supervisor.Started() {
		r.Diagnostics.Warnf(diag.Pos{}, "the config is not applied until its data source is read: %v", d.unread)
	}
	if d.mountFault != nil && d.supervisor.Started() {
		r.Diagnostics.Add(diag.Pos{}, d.mountFault)
	}
	more := slices.Concat(d.supervisor.Faults(), d.hostFaults, d.commandFaults, d.host.KeyFaults(), serviceFaults)
	r.Diagnostics = append(r.Diagnostics, more...)
	return r
}

func addresses(links []route.Link) []string {
	all := []string{}
	for _, link := range links {
		for _, address := range link.Addresses {
			if address.String() != route.LoneAddress {
				all = append(all, address.String())
			}
		}
	}
	return all
}

// publisher shows reports: in a file, in the journal, on the console and on the config partition.
type publisher struct {
	root, device     string
	system           host.System
	last             report.Report
	banner, lastBoot string
}

func (p *publisher) publish(r report.Report) {
	if reflect.DeepEqual(r, p.last) {
		return
	}
	text, err := json.Marshal(r)
	if err == nil {
		err = store.Write(p.root+statusFile, text, 0o644)
	}
	for _, d := range r.Diagnostics {
		if !slices.Contains(p.last.Diagnostics, d) {
			p.announce(string(d.Severity) + ": " + d.Error())
		}
	}
	if r.K3s.Summary() != p.last.K3s.Summary() {
		p.announce("k3s is " + diag.Printable(r.K3s.Summary()))
	}
	if err := errors.Join(err, p.showBanner(r), p.writeLastBoot(r)); err != nil {
		log.Printf("cannot publish the node's status: %v", err)
	}
	p.last = r
}

func (p *publisher) announce(line string) {
	log.Print(line)
	// A console that is missing or stopped must not hold up the node.
	console, err := unix.Open(p.root+"/dev/console", unix.O_WRONLY|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == nil {
		_, _ = unix.Write(console, []byte("kiln: "+line+"\r\n"))
		_ = unix.Close(console)
	}
}

func (p *publisher) showBanner(r report.Report) error {
	banner := r.Banner()
	if banner == p.banner {
		return nil
	}
	p.banner = banner
	// Writing the second file is what agetty --reload does.
	return errors.Join(
		store.Write(p.root+"/etc/issue", []byte(banner), 0o644),
		os.WriteFile(p.root+"/run/agetty.reload", nil, 0o600),
	)
}

// writeLastBoot leaves the report where it can be read with the disk in another machine. It passes
// over k3s's starts, to write seldom.
func (p *publisher) writeLastBoot(r report.Report) error {
	r.Addons = nil
	text := r.String()
	passing := r.K3s.State == supervisor.StateStarting && slices.Equal(r.Diagnostics, p.last.Diagnostics)
	if text == p.lastBoot || passing && p.lastBoot != "" || !p.system.Mounted(layout.ConfigMount) {
		return nil
	}
	p.lastBoot = text
	now := time.Now().UTC().Format(time.DateTime)
	text = "Written by kiln-node at " + now + " UTC, by the node's clock.\n\n" + text
	return writeConfigFile(p.device, lastBootName, []byte(strings.ReplaceAll(text, "\n", "\r\n")))
}
