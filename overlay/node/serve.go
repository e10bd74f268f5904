//go:build linux

package node

import (
	"context"
	"log"
	"runtime"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"kiln/overlay/node/datasource"
	"kiln/overlay/node/host"
	"kiln/overlay/node/nettrial"
	"kiln/overlay/node/publish"
	"kiln/overlay/node/route"
	"kiln/overlay/node/service"
	"kiln/overlay/node/upgrade"
	"kiln/overlay/node/vip"
)

// Serve sets up this machine, which must have booted a kiln image, and looks after it until ctx ends.
func Serve(ctx context.Context) error {
	log.SetFlags(0)
	// The work is light and serial, and more threads would only spin beside k3s.
	runtime.GOMAXPROCS(1)
	boot, image, err := This().booted()
	if err != nil {
		return err
	}
	slots, err := upgrade.ThisNode(boot, image)
	if err != nil {
		return err
	}
	guard := upgrade.NewGuard(slots, new(publish.Publisher).Announce)
	unit := &service.K3s{Image: image, FollowNode: upgrade.NewMember(slots).Follow, BeforeStart: guard.Rehearse}
	d := NewDaemon(Parts{
		System: host.Linux{}, Boot: boot, Image: image, Guard: guard, K3s: unit, Started: service.WasStarted(),
		Links: route.Links, Probe: nettrial.Probe, Load: datasource.Load,
	})

	ctx, cancel := context.WithCancel(ctx)
	waitForGuard := guard.Start(ctx)
	defer waitForGuard()
	defer cancel()
	unit.Changed, unit.Hold = d.wake.Raise, guard.Holds()
	d.holdChanged = func() {
		if unit.Hold && !guard.Holds() {
			unit.Release(d.supervisor.Current)
		}
	}
	keeper := &vip.Keeper{Changed: d.wake.Raise}
	defer keeper.Close()
	d.wantVIP = keeper.Want
	return d.Run(ctx, func() error {
		if _, err := systemd.SdNotify(false, systemd.SdNotifyReady); err != nil {
			return err
		}
		go d.monitor.Run(ctx, d.wake.Raise)
		go follow(ctx, d.dist.Unit, unit.FollowUnit)
		go follow(ctx, "the node's addresses", func(ctx context.Context) error { return onAddressChange(ctx, d.wake) })
		go follow(ctx, "the clock", func(ctx context.Context) error { return onClockSet(ctx, d.wake) })
		return nil
	})
}
