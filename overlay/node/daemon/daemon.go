//go:build linux

// Package daemon is the loop of kiln-node: it reads the config at boot and whenever it changes, sets
// up the host, and lets the supervisor run k3s once nothing is left to wait for.
package daemon

import (
	"context"
	"slices"
	"time"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/k3s"
	"kiln/overlay/config/plan"
	"kiln/overlay/node/addons/status"
	"kiln/overlay/node/host"
	"kiln/overlay/node/nettrial"
	"kiln/overlay/node/report"
	"kiln/overlay/node/supervisor"
)

// How long the loop sleeps, unless an event wakes it: while the network comes up, while k3s starts,
// and at rest.
const (
	networkPause = time.Second
	busyPause    = 5 * time.Second
	restPause    = 5 * time.Minute

	mountPause = 10 * time.Second
	// commandGrace is how long commands wait for a network, which one of them may be there to set up.
	commandGrace = 70 * time.Second
	// clockLeap is a correction of the clock that may have left k3s's certificates expired.
	clockLeap = 30 * 24 * time.Hour
)

const commandObstacle = "for the config's commands"

// Daemon is the state of the loop. Only the loop's goroutine uses it.
type Daemon struct {
	host       *host.Host
	image      *manifest.Manifest
	boot       layout.Boot
	supervisor *supervisor.Supervisor
	data       *dataSource
	network    *nettrial.Trial
	router     host.Router
	links      func() []host.Link
	findings   func() ([]status.Addon, diag.List)
	publish    func(report.Report)
	guard      *guard
	// wake has the loop take a step. Any goroutine may call it.
	wake func()

	// plan is what the host is set up by, which is not the latest if that is at fault.
	plan     *plan.Plan
	sources  []string
	hostname string
	unread   error

	// memoryFault says why the supervisor's record cannot be read. Without it, nothing would stop a
	// change that cannot be taken back.
	memoryFault error

	bootFaults, faults, hostFaults, commandFaults diag.List

	began, lastStep, lastMount time.Time
	commands                   commandRun
	mountFault                 error
	// address is the one that k3s took at its start.
	address string
}

func (d *Daemon) path(name string) string { return d.host.Root + name }

// step does what is due, and returns how long the loop may sleep.
func (d *Daemon) step(ctx context.Context, now time.Time) time.Duration {
	if d.network.Step(ctx, now) {
		d.reload(ctx, false)
	}
	address, obstacle := d.prepare(ctx, now)
	if d.supervisor.Started() {
		d.followMachine(now, address)
		if d.guard.node.RehearsalIsOver() {
			d.supervisor.Restart("on its real datastore, as the trial has passed")
		}
	}
	d.lastStep = now
	err := d.supervisor.Step(ctx, now, obstacle)
	if d.address == "" && d.supervisor.Started() {
		d.address = address
	}
	r := d.report()
	if err != nil && ctx.Err() == nil {
		r.Diagnostics.Add(diag.Pos{}, err)
	}
	d.publish(r)
	d.guard.view.Store(&view{r, d.supervisor.Current})
	switch {
	case address == "" && now.Sub(d.began) < commandGrace:
		return networkPause
	case d.supervisor.Settled() && d.network.Settled() && obstacle == "" && err == nil && r.Upgrade.Trial == nil:
		return restPause
	}
	return busyPause
}

// prepare does what comes before a start of k3s, and says what is still to wait for.
func (d *Daemon) prepare(ctx context.Context, now time.Time) (address, obstacle string) {
	if d.network.Passing() {
		// A mount could hang, and k3s would take an address that may not last.
		return "", "for the trial of the network change"
	}
	address, err := d.router.Address(ctx, d.links(), now, d.unread == nil && StandsAlone(d.supervisor.Target()))
	if address != "" {
		d.data.online.raise()
	}
	d.mount(ctx, now)
	waited := address != "" || now.Sub(d.began) >= commandGrace
	if d.tendCommands(ctx, waited && d.unread == nil && d.mountFault == nil && !d.supervisor.Started()) {
		return address, commandObstacle
	}
	// The commands may have added a mount.
	d.mount(ctx, now)
	switch {
	case d.memoryFault != nil:
		return address, "for its record: " + d.memoryFault.Error()
	case d.unread != nil && !d.supervisor.Started():
		return address, "for the data source: " + d.unread.Error()
	case d.mountFault != nil:
		return address, "for a mount: " + d.mountFault.Error()
	case err != nil:
		return "", "for a default route: " + err.Error()
	case address == "":
		return "", "for a network address"
	}
	if !d.supervisor.Started() {
		if err := d.guard.node.TendDatastore(ctx); err != nil {
			return address, "for the datastore's snapshot: " + err.Error()
		}
	}
	return address, ""
}

// StandsAlone reports whether k3s can do without a network, and move to another address later. A
// member of etcd cannot.
func StandsAlone(setup *supervisor.Setup) bool {
	return setup != nil && setup.Config.Role == k3s.Server && !setup.Config.Bool("cluster-init") &&
		setup.Config.Value("server") == "" && setup.Config.Value("datastore-endpoint") == ""
}

func (d *Daemon) mount(ctx context.Context, now time.Time) {
	if !slices.ContainsFunc(d.plan.Mounts, func(m plan.Mount) bool { return !d.host.System.Mounted(m.Path) }) {
		if d.mountFault != nil {
			d.mountFault = nil
			d.reload(ctx, false)
		}
		return
	}
	if d.mountFault != nil && now.Sub(d.lastMount) < mountPause {
		return
	}
	d.lastMount = now
	if d.mountFault = d.host.Mount(ctx, d.plan.Mounts); d.mountFault == nil {
		// Files below the mounts have been waiting.
		d.reload(ctx, false)
	}
}

// followMachine restarts k3s if what it read from the machine at its start no longer holds.
func (d *Daemon) followMachine(now time.Time, address string) {
	if address != "" && d.address != "" && address != d.address {
		if d.address == host.LoneAddress || !slices.Contains(addresses(d.links()), d.address) {
			d.supervisor.Restart("because the node's address is now " + address)
			d.address = address
		}
	}
	// Round(0) drops the monotonic reading, and leaves the wall clock.
	if !d.lastStep.IsZero() && now.Round(0).Sub(d.lastStep.Round(0)) > clockLeap {
		d.supervisor.Restart("to renew its certificates, because the clock has leapt forward")
	}
}

// probeNetwork finds out whom the node reaches. The server may be moving along with the network.
func (d *Daemon) probeNetwork(ctx context.Context) nettrial.Reach {
	var servers []string
	for _, setup := range []*supervisor.Setup{d.supervisor.Current, d.supervisor.Target()} {
		if setup != nil {
			servers = append(servers, setup.Config.Value("server"))
		}
	}
	return nettrial.Probe(ctx, slices.Compact(servers))
}

func addresses(links []host.Link) []string {
	all := []string{}
	for _, link := range links {
		for _, address := range link.Addresses {
			if address.String() != host.LoneAddress {
				all = append(all, address.String())
			}
		}
	}
	return all
}

func (d *Daemon) report() report.Report {
	addons, serviceFaults := d.findings()
	r := report.Report{
		Hostname:  d.hostname,
		Addresses: addresses(d.links()),
		Image:     report.Image{Name: d.image.Name, Version: d.image.Version, Slot: d.boot.Slot, RootHash: d.boot.RootHash},
		K3s:       report.K3s{Version: d.image.K3s.Version, Proven: d.supervisor.Proven(), AsConfigured: d.supervisor.AsConfigured()},
		Sources:   d.sources,
		Addons:    append([]status.Addon{}, addons...),
	}
	r.K3s.State, r.K3s.Detail = d.supervisor.State()
	if target := d.supervisor.Target(); target != nil {
		r.K3s.Role = string(target.Config.Role)
	}
	r.Diagnostics = append(append(diag.List{}, d.network.Faults()...), d.faults...)
	var err error
	if r.Upgrade, err = d.guard.status(); err != nil {
		r.Diagnostics.Add(diag.Pos{}, err)
	}
	r.Upgrade.DeadlineSeconds = int(d.plan.UpgradeDeadline.Seconds())
	if d.unread != nil && d.supervisor.Started() {
		r.Diagnostics.Warnf(diag.Pos{}, "the config is not applied until its data source is read: %v", d.unread)
	}
	if d.mountFault != nil && d.supervisor.Started() {
		r.Diagnostics.Add(diag.Pos{}, d.mountFault)
	}
	r.Diagnostics = append(r.Diagnostics, slices.Concat(d.supervisor.Faults(), d.hostFaults, d.commandFaults, d.host.KeyFaults(), serviceFaults)...)
	return r
}
