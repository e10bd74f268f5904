//go:build linux

package node

import (
	"context"
	"slices"
	"time"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/internal/wait"
	"kiln/k3s"
	"kiln/overlay/config/plan"
	"kiln/overlay/node/addons/status"
	"kiln/overlay/node/configpart"
	"kiln/overlay/node/datasource"
	"kiln/overlay/node/health"
	"kiln/overlay/node/host"
	"kiln/overlay/node/nettrial"
	"kiln/overlay/node/publish"
	"kiln/overlay/node/report"
	"kiln/overlay/node/route"
	"kiln/overlay/node/supervisor"
	"kiln/overlay/node/trust"
	"kiln/overlay/node/upgrade"
	"kiln/overlay/node/vip"
)

// Daemon is the state of the loop. Only the loop's goroutine uses it.
type Daemon struct {
	host       *host.Host
	image      *manifest.Manifest
	dist       *k3s.Distribution
	boot       layout.Boot
	k3s        Service
	supervisor *supervisor.Supervisor
	data       *dataSource
	network    *nettrial.Trial
	router     route.Router
	links      func() []route.Link
	clock      func() time.Time
	publisher  publish.Publisher
	guard      *upgrade.Guard
	// gate is nil unless the node unlocks its own disk.
	gate *trust.Gate
	// holdChanged is called when the hold of an upgrade has ended, or waits for something else.
	holdChanged func()
	// wantVIP is a vip.Keeper's Want, and vip what that last returned.
	wantVIP func(vip.Settings) vip.Status
	vip     vip.Status
	monitor *health.Monitor
	// wake has the loop take a step, and fetched has it reload first.
	wake, fetched wait.Signal

	// plan is what the host is set up by, which is not the latest if that is at fault.
	plan     *plan.Plan
	sources  []string
	hostname string
	unread   error
	trial    trial

	// recordFault says why the supervisor's record cannot be read. Without it, nothing would stop a
	// change that cannot be taken back.
	recordFault error

	bootFaults, gateFaults, faults, hostFaults, commandFaults diag.List

	began, lastStep, lastMount time.Time
	commands                   commandRun
	mountFault                 error
	// address is the one that k3s took at its start.
	address string
}

// Service is k3s, as the daemon runs it.
type Service interface {
	supervisor.Service
	// Findings returns the states of the addons, and the faults met since k3s was last started.
	Findings() ([]status.Addon, diag.List)
}

// Parts are what a daemon acts through. Serve takes those of this machine, and tests their own.
type Parts struct {
	// Root stands before every path. It is empty on a node.
	Root   string
	System host.System
	Boot   layout.Boot
	Image  *manifest.Manifest
	Guard  *upgrade.Guard
	K3s    Service
	// Started says that k3s has been started in this boot, by an earlier daemon.
	Started bool
	Links   func() []route.Link
	// Probe finds out whom the node reaches, these servers among them.
	Probe func(ctx context.Context, servers []string) nettrial.Reach
	// Load reads the data sources.
	Load func(context.Context, datasource.Options) ([]plan.Source, error)
	// Now is the clock by which trials end, or nil for the machine's.
	Now func() time.Time
}

// NewDaemon returns a daemon that has done nothing yet.
func NewDaemon(p Parts) *Daemon {
	d := &Daemon{
		image: p.Image, dist: k3s.Of(p.Image), boot: p.Boot, k3s: p.K3s, links: p.Links, guard: p.Guard,
		router:      route.Router{Root: p.Root, Run: p.System.Run},
		publisher:   publish.Publisher{Root: p.Root, System: p.System, Partition: configpart.Of(p.Root, p.Boot)},
		holdChanged: func() {}, wake: wait.NewSignal(), fetched: wait.NewSignal(),
		wantVIP: func(vip.Settings) vip.Status { return vip.Status{} },
		monitor: health.NewMonitor(),
	}
	if d.clock = p.Now; d.clock == nil {
		d.clock = time.Now
	}
	if p.Boot.Sealed() {
		var err error
		if d.gate, err = trust.Open(p.Root, p.Image.SecureBoot); err != nil {
			d.gateFaults.Warnf(diag.Pos{}, "%v", err)
		}
	}
	d.host = &host.Host{
		Root: p.Root, System: p.System, Persist: p.Image.Persist, KeysTried: d.wake.Raise, NeedsTLS: p.Boot.Sealed(),
	}
	d.network = nettrial.New(d.path(networkFile), func(ctx context.Context) nettrial.Reach {
		return d.lessOwnVIP(p.Probe(ctx, d.servers()))
	})
	d.data = &dataSource{
		load: p.Load, changed: d.fetched.Raise, online: wait.NewSignal(),
		options: datasource.Options{Root: p.Root, Dir: d.path(layout.DataSourceDir), Client: d.host.Client(), Gate: d.gate},
	}
	d.supervisor, d.recordFault = supervisor.New(p.K3s, d.path(supervisorFile), p.Started)
	d.supervisor.Root = p.Root
	return d
}

func (d *Daemon) path(name string) string { return d.host.Root + name }

// servers returns the one that k3s has joined and the one that it is to, which may move along with the network.
func (d *Daemon) servers() []string {
	var servers []string
	for _, setup := range []*supervisor.Setup{d.supervisor.Current, d.supervisor.Target()} {
		if setup != nil {
			servers = append(servers, setup.Config.JoinURL())
		}
	}
	return slices.Compact(servers)
}

func (d *Daemon) report() report.Report {
	addons, serviceFaults := d.k3s.Findings()
	r := report.Report{
		Hostname:  d.hostname,
		Addresses: addresses(d.links()),
		Image: report.Image{
			Name: d.image.Name, Version: d.image.Version, Slot: d.boot.Slot, RootHash: d.boot.RootHash,
		},
		K3s:     report.K3s{Version: d.image.K3s.Version, Proven: d.supervisor.Proven()},
		Sources: d.sources, Encryption: d.boot.Encryption,
		Addons: append([]status.Addon{}, addons...),
	}
	r.K3s.Distribution, r.K3s.AsConfigured = d.image.K3s.Distribution, d.supervisor.AsConfigured()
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
	d.reportVIP(&r)
	d.reportChange(&r)
	r.Health = d.monitor.Latest(subject(d.host.Root, d.image, d.supervisor.Current, r.K3s))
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
