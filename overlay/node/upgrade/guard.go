//go:build linux

package upgrade

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"kiln/internal/diag"
	"kiln/internal/wait"
	"kiln/overlay/boot/watchdog"
	"kiln/overlay/node/report"
	"kiln/overlay/node/supervisor"
)

// retryPause parts two looks at a trial, and two tries of a request.
const retryPause = 5 * time.Second

// view is what the daemon last saw.
type view struct {
	report report.Report
	setup  *supervisor.Setup
}

// Guard watches over a trial, and the hold that follows it. It runs beside the daemon's loop, which may
// hang on a command of the config.
type Guard struct {
	*Node
	// HoldChanged is raised when the hold has ended, or waits for something else.
	HoldChanged wait.Signal

	announce func(line string)
	view     atomic.Pointer[view]
	// detail says what the trial is waiting for. It is nil if there is no trial.
	detail atomic.Pointer[string]
	// hold says why the addons and components are still the last image's. It is nil if they are not.
	hold atomic.Pointer[string]
}

// NewGuard returns a guard that tells announce of its verdict.
func NewGuard(n *Node, announce func(line string)) *Guard {
	return &Guard{Node: n, HoldChanged: wait.NewSignal(), announce: announce}
}

// Observe gives the guard the daemon's latest report, and what k3s runs on, or nil.
func (g *Guard) Observe(r report.Report, setup *supervisor.Setup) { g.view.Store(&view{r, setup}) }

// Start records how the last upgrade has gone and, if this boot is a trial, begins to watch it. The
// returned function waits for the end of that, once ctx has ended.
func (g *Guard) Start(ctx context.Context) (join func()) {
	trial, err := g.Settle()
	if err != nil {
		log.Printf("cannot settle the last upgrade: %v", err)
	}
	if trial == nil {
		// The init's watchdog is stopped if the trial is over. With an unreadable record it runs out.
		if err == nil && g.BootedOnTrial {
			g.watchdogs.Pet()
			g.watchdogs.Release(false)
		}
		if record, _ := g.Record(); record.HeldFrom != nil {
			g.hold.Store(new("k3s"))
			go g.endHold(ctx)
		}
		return func() {}
	}
	g.detail.Store(new("the node is starting"))
	g.hold.Store(new("k3s"))
	verdict := make(chan Verdict, 1)
	go func() { verdict <- g.watch(ctx) }()
	var petting sync.WaitGroup
	petting.Go(func() {
		for {
			g.watchdogs.Pet()
			select {
			case v := <-verdict:
				g.watchdogs.Release(v != Keep)
				if v == FallBack {
					g.forceReboot(ctx)
				}
				return
			case <-time.After(watchdog.Interval):
			}
		}
	})
	return petting.Wait
}

// watch returns Wait if ctx ends first.
func (g *Guard) watch(ctx context.Context) Verdict {
	// A damaged block must show now, and not when it is first needed.
	if err := readAll(ctx, g.RootDevice); err != nil && ctx.Err() == nil {
		return g.fallBack("its root is damaged: " + err.Error())
	}
	for ; ctx.Err() == nil; wait.Sleep(ctx, retryPause) {
		record, err := g.Record()
		if err != nil || record.Trial == nil {
			return g.fallBack(fmt.Sprintf("its record is lost: %v", err))
		}
		standing := Standing{Lack: "the host's set-up has not ended"}
		if v := g.view.Load(); v != nil {
			standing = g.standing(ctx, v.report, v.setup)
		}
		if record.Trial.Etcd != "" && !record.Trial.Rehearsal {
			_, standing.EtcdCluster = g.etcdVersions(ctx)
		}
		verdict, why := record.Trial.Judge(standing, g.uptime())
		if verdict == Wait && record.Trial.Rehearsal {
			why += "; the API is closed until the new k3s has passed"
		}
		switch {
		case ctx.Err() != nil:
		case verdict == FallBack:
			return g.fallBack(why)
		case verdict == Wait:
			g.detail.Store(&why)
		default:
			if err := g.Commit(); err != nil {
				g.detail.Store(new("it is healthy, but cannot be made the default: " + err.Error()))
				continue
			}
			g.announce(g.Image.String() + " has passed its trial, and is now the default")
			g.detail.Store(nil)
			go g.endHold(ctx)
			return Keep
		}
	}
	return Wait
}

func (g *Guard) fallBack(why string) Verdict {
	g.announce("going back to the last good image: " + diag.Printable(why))
	if err := g.GiveUp(why); err != nil {
		log.Print(err)
	}
	return FallBack
}

// Status says where the node stands between images.
func (g *Guard) Status() (s report.Upgrade, _ error) {
	record, err := g.Record()
	if detail := g.detail.Load(); detail != nil && record.Trial != nil {
		s.Trial = &report.Trial{Detail: *detail, Fallback: record.Trial.From.String()}
	}
	if record.Trial != nil && record.Trial.ArmedIn == g.BootID {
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
