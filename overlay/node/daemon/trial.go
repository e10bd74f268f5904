//go:build linux

package daemon

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"kiln/internal/diag"
	"kiln/internal/kube"
	"kiln/internal/layout"
	"kiln/overlay/boot/watchdog"
	"kiln/overlay/node/report"
	"kiln/overlay/node/service"
	"kiln/overlay/node/supervisor"
	"kiln/overlay/node/upgrade"
)

// view is what the loop last saw.
type view struct {
	report report.Report
	setup  *supervisor.Setup
}

// guard watches over a trial. It runs beside the loop, which may hang on a command of the config.
type guard struct {
	node *upgrade.Node
	view atomic.Pointer[view]
	// detail says what the trial is waiting for. It is nil if there is no trial.
	detail atomic.Pointer[string]
	// hold says why the addons and components are still the last image's. It is nil if they are not.
	hold atomic.Pointer[string]
	// kept is raised when hold has changed.
	kept signal
}

// holdPause parts two looks at all Node objects.
const holdPause = 15 * time.Second

// holds reports whether the addons and components are to stay as they are.
func (g *guard) holds() bool { return g.hold.Load() != nil }

// start begins to watch, if this boot is a trial. The returned function waits for the end of that,
// once ctx has ended.
func (g *guard) start(ctx context.Context) (wait func()) {
	trial, err := g.node.Settle()
	if err != nil {
		log.Printf("cannot settle the last upgrade: %v", err)
	}
	dogs := watchdog.Pack{}
	if trial == nil {
		// The init's watchdog is stopped if the trial is over. With an unreadable record it runs out.
		if cmdline, _ := os.ReadFile("/proc/cmdline"); err == nil && layout.ParseTrial(string(cmdline)).Deadline > 0 {
			dogs.Pet()
			dogs.Release(false)
		}
		if record, _ := g.node.Record(); record.HeldFrom != nil {
			g.hold.Store(new("k3s"))
			go g.release(ctx)
		}
		return func() {}
	}
	g.detail.Store(new("the node is starting"))
	g.hold.Store(new("k3s"))
	verdict, done := make(chan upgrade.Verdict, 1), make(chan struct{})
	go func() { verdict <- g.watch(ctx) }()
	go func() {
		defer close(done)
		for {
			dogs.Pet()
			select {
			case v := <-verdict:
				dogs.Release(v != upgrade.Keep)
				if v == upgrade.FallBack {
					forceReboot(ctx)
				}
				return
			case <-time.After(watchdog.Interval):
			}
		}
	}()
	return func() { <-done }
}

// watch returns Wait if ctx ends first.
func (g *guard) watch(ctx context.Context) upgrade.Verdict {
	// A damaged block must show now, and not when it is first needed.
	if err := readAll(ctx, layout.RootDevice); err != nil && ctx.Err() == nil {
		return g.giveUp("its root is damaged: " + err.Error())
	}
	for ; ctx.Err() == nil; pause(ctx, busyPause) {
		record, err := g.node.Record()
		if err != nil || record.Trial == nil {
			return g.giveUp(fmt.Sprintf("its record is lost: %v", err))
		}
		standing := upgrade.Standing{Lack: "the host's set-up has not ended"}
		if v := g.view.Load(); v != nil {
			standing = Standing(ctx, v.report, v.setup, g.node.BootID)
		}
		if record.Trial.Etcd != "" && !record.Trial.Rehearsal {
			_, standing.EtcdCluster = service.EtcdVersions(ctx)
		}
		verdict, why := record.Trial.Judge(standing, uptime())
		if verdict == upgrade.Wait && record.Trial.Rehearsal {
			why += "; the API is closed until the new k3s has passed"
		}
		switch {
		case ctx.Err() != nil:
		case verdict == upgrade.FallBack:
			return g.giveUp(why)
		case verdict == upgrade.Wait:
			g.detail.Store(&why)
		default:
			if err := g.node.Commit(); err != nil {
				g.detail.Store(new("it is healthy, but cannot be made the default: " + err.Error()))
				continue
			}
			announce(g.node.Image.String() + " has passed its trial, and is now the default")
			g.detail.Store(nil)
			go g.release(ctx)
			return upgrade.Keep
		}
	}
	return upgrade.Wait
}

// release ends the hold, once all nodes have the container images that the new manifests may name.
func (g *guard) release(ctx context.Context) {
	for ; ctx.Err() == nil; pause(ctx, holdPause) {
		if why := g.awaited(ctx); why != "" {
			if why != *g.hold.Swap(&why) {
				g.kept.raise()
			}
			continue
		}
		if err := g.node.Release(); err != nil {
			log.Print(err) // the next boot looks again
		}
		g.hold.Store(nil)
		g.kept.raise()
		return
	}
}

// awaited says what the hold waits for, or is "".
func (g *guard) awaited(ctx context.Context) string {
	v := g.view.Load()
	if v == nil || v.setup == nil || g.node.RehearsalIsOver() {
		return "k3s"
	}
	record, _ := g.node.Record() // the report shows a fault of it
	if record.HeldFrom == nil || !v.setup.Config.ServesAPI() {
		return ""
	}
	var nodes kube.List[upgrade.Peer]
	if err := service.Get(ctx, v.setup, "/api/v1/nodes", &nodes); err != nil {
		return "the API"
	}
	names := g.node.Awaited(nodes.Items, service.NodeName(v.setup), *record.HeldFrom)
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf("the nodes that lack this image's container images (%d, %s among them); upgrade or delete those",
		len(names), names[0])
}

func (g *guard) giveUp(why string) upgrade.Verdict {
	announce("going back to the last good image: " + diag.Printable(why))
	if err := g.node.GiveUp(why); err != nil {
		log.Print(err)
	}
	return upgrade.FallBack
}

func (g *guard) status() (s report.Upgrade, _ error) {
	record, err := g.node.Record()
	if detail := g.detail.Load(); detail != nil && record.Trial != nil {
		s.Trial = &report.Trial{Detail: *detail, Fallback: record.Trial.From.String()}
	}
	if record.Trial != nil && record.Trial.ArmedIn == g.node.BootID {
		s.Phase = "the next boot tries " + record.Trial.Image.String()
	} else if why := g.hold.Load(); why != nil && s.Trial == nil {
		s.Phase = "addons and components wait for " + *why
	}
	if record.Previous != nil {
		s.Previous = record.Previous.String()
	}
	s.Last = record.Last
	return s, err
}

// Standing says how well a node is doing, by a report and by asking the API.
func Standing(ctx context.Context, r report.Report, setup *supervisor.Setup, bootID string) upgrade.Standing {
	s := upgrade.Standing{Lack: "k3s is " + r.K3s.Summary(), Failing: r.K3s.State == supervisor.StateFailing}
	if setup == nil {
		return s
	}
	reached, err := service.Probe(ctx, setup, bootID)
	if reached {
		s.Level = upgrade.Reachable
	}
	switch {
	case r.K3s.State != supervisor.StateRunning:
	case err != nil:
		s.Lack = err.Error()
	case !r.K3s.AsConfigured:
		s.Lack = "k3s runs on an earlier config"
		if i := slices.IndexFunc(r.Diagnostics, func(d diag.Diagnostic) bool { return d.Severity == diag.Error }); i >= 0 {
			s.Lack += " (" + r.Diagnostics[i].Error() + ")"
		}
	case !r.K3s.Proven:
		s.Lack = "k3s has only just started"
	default:
		s.Level, s.Lack = upgrade.Healthy, ""
	}
	return s
}

func readAll(ctx context.Context, device string) error {
	f, err := os.Open(device)
	if err != nil {
		return err
	}
	defer f.Close()
	for buffer := make([]byte, 1<<20); ctx.Err() == nil; {
		if _, err := f.Read(buffer); err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// uptime is not moved by a change of the clock, or by a restart of the daemon.
func uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // it fails only for an unknown clock
	return time.Duration(now.Nano())
}

func pause(ctx context.Context, span time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(span):
	}
}

// Reboot asks systemd to restart the machine.
func Reboot(ctx context.Context) error {
	if out, err := exec.CommandContext(ctx, "systemctl", "reboot", "--no-block").CombinedOutput(); err != nil {
		return fmt.Errorf("cannot reboot: %w: %s", err, out)
	}
	return nil
}

// forceReboot does without systemd if it must, as the root may be damaged.
func forceReboot(ctx context.Context) {
	if err := Reboot(context.WithoutCancel(ctx)); err != nil && ctx.Err() == nil {
		log.Print(err)
		unix.Sync()
		_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART) // the watchdog is next
	}
}
