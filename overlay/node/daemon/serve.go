//go:build linux

package daemon

import (
	"context"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/fsnotify/fsnotify"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/k3s"
	"kiln/overlay/config/plan"
	"kiln/overlay/node/datasource"
	"kiln/overlay/node/host"
	"kiln/overlay/node/nettrial"
	"kiln/overlay/node/service"
	"kiln/overlay/node/sources"
	"kiln/overlay/node/supervisor"
	"kiln/overlay/node/upgrade"
)

const (
	// quietTime lets an editor finish saving, and a script write all its files, before one reload.
	quietTime = time.Second
	// clockFile's time is the earliest that the next boot's clock can show.
	clockFile = "/var/lib/systemd/timesync/clock"
)

// signal wakes the loop, and never blocks.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Serve sets up this machine, which must have booted a kiln image, and looks after it until ctx ends.
func Serve(ctx context.Context) error {
	log.SetFlags(0)
	// The work is light and serial, and more threads would only spin beside k3s.
	runtime.GOMAXPROCS(1)
	fetched, found := make(signal, 1), make(signal, 1)
	d, k3sService, err := open(fetched.raise, found.raise)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	waitForGuard := d.guard.start(ctx)
	defer waitForGuard()
	// A command that is cut short has its changes saved first.
	defer d.commands.group.Wait()
	defer cancel()
	inFleet := &member{node: d.guard.node, changed: make(signal, 1), upgrade: runUpgrade}
	k3sService.FollowNode, k3sService.Hold, k3sService.BeforeStart = inFleet.attend, d.guard.holds(), d.guard.node.Rehearse
	defer saveClock()
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	defer watcher.Close()
	requests, err := listen(ctx)
	if err != nil {
		return err
	}
	d.setUp(ctx, watcher)
	if _, err := systemd.SdNotify(false, systemd.SdNotifyReady); err != nil {
		return err
	}

	go follow(ctx, "k3s.service", k3sService.FollowUnit)
	go follow(ctx, "the node's addresses", found.onAddressChange)
	go follow(ctx, "the clock", found.onClockSet)

	tick := time.NewTimer(0)
	var quiet <-chan time.Time
	for {
		var answer func()
		select {
		case <-ctx.Done():
			return nil
		case event := <-watcher.Events:
			switch dir, name := filepath.Dir(event.Name), filepath.Base(event.Name); {
			case dir == layout.StateDir && name == upgrade.RecordName:
				found.raise()
			case dir == layout.StateDir && !slices.Contains(sources.Dirs, event.Name): // the daemon's own files
			case name != "k3s.yaml" && name != lastBootName:
				quiet = time.After(quietTime)
			}
			continue
		case <-watcher.Errors: // events were lost
			quiet = time.After(quietTime)
			continue
		case <-quiet:
			watch(watcher)
			d.reload(ctx, false)
		case <-fetched:
			d.reload(ctx, false)
		case request := <-requests:
			d.supervisor.Retry()
			d.network.Retry()
			if request.KeepNetwork {
				d.network.Keep()
			}
			d.reload(ctx, request.Force)
			answer = func() { request.answer <- d.report() }
		case <-d.guard.kept:
			if k3sService.Hold && !d.guard.holds() {
				k3sService.Release(d.supervisor.Current)
			}
		case <-found:
		case <-tick.C:
		}
		tick.Reset(d.step(ctx, time.Now()))
		if answer != nil {
			answer()
		}
	}
}

func open(fetched, found func()) (d *Daemon, _ *service.K3s, err error) {
	d = &Daemon{links: host.Links, wake: found, guard: &guard{kept: make(signal, 1)}}
	if d.boot, d.image, err = upgrade.Booted(); err != nil {
		return nil, nil, err
	}
	if d.guard.node, err = upgrade.ThisNode(d.boot, d.image); err != nil {
		return nil, nil, err
	}
	d.host = &host.Host{System: host.Linux{}, Persist: d.image.Persist, KeysTried: found}
	d.router.Host = d.host
	d.network = nettrial.New(networkFile, d.probeNetwork)
	d.data = &dataSource{
		load: datasource.Load, changed: fetched, online: make(signal, 1),
		options: datasource.Options{Dir: layout.DataSourceDir, Client: d.host.Client()},
	}
	d.publish = (&publisher{device: d.boot.ConfigDevice}).publish
	k3sService := &service.K3s{Image: d.image, Changed: found}
	d.findings = k3sService.Findings
	d.supervisor, d.memoryFault = supervisor.New(k3sService, supervisorFile, service.WasStarted())
	return d, k3sService, nil
}

// setUp does what comes before the network.
func (d *Daemon) setUp(ctx context.Context, watcher *fsnotify.Watcher) {
	began := time.Now()
	// A config drive shows only once udev has loaded its driver. Missing it would turn an agent into a server.
	settled := make(chan error, 1)
	go func() { settled <- d.host.System.Run(ctx, "", "udevadm", "settle", "--timeout=60") }()
	if err := d.host.MakeIdentity(); err != nil {
		d.commandFaults.Add(diag.Pos{}, err)
	}
	if err := mountPartition(d.boot.ConfigDevice); err != nil {
		d.bootFaults.Add(diag.Pos{}, err)
	}
	if err := <-settled; err != nil {
		log.Print(err)
	}
	waited := time.Since(began)
	watch(watcher)
	d.reload(ctx, false)
	if slices.ContainsFunc(d.plan.Commands, func(c plan.Command) bool { return c.Phase != plan.PhaseRun }) {
		r := d.report()
		r.K3s.Detail = commandObstacle
		d.publish(r)
		d.startCommands(ctx, plan.PhaseInit, plan.PhaseBoot)
		d.endCommands(ctx, <-d.commands.faults)
	}
	d.began = time.Now()
	log.Printf("set up the host in %.1f s, of which %.1f s were a wait for devices", d.began.Sub(began).Seconds(), waited.Seconds())
}

// watch is repeated at each change, as a folder may have been removed or made.
func watch(watcher *fsnotify.Watcher) {
	for _, dir := range append([]string{k3s.ConfigDir, k3s.DropinDir, layout.StateDir}, sources.Dirs...) {
		// The config partition is read-only, and may lack its config.d.
		if os.MkdirAll(dir, 0o755) != nil {
			continue
		}
		if err := watcher.Add(dir); err != nil {
			log.Printf("cannot watch %s, so changes there need kiln-node apply: %v", dir, err)
		}
	}
}

func saveClock() {
	now := time.Now()
	if err := os.Chtimes(clockFile, now, now); err != nil {
		log.Printf("cannot save the time for the next boot: %v", err)
	}
}
