//go:build linux

package service

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	bus "github.com/godbus/dbus/v5"

	"kiln/k3s"
)

func (k *K3s) unit() string { return k3s.Of(k.Image).Unit }

func (k *K3s) connect() error {
	if k.systemd != nil && k.systemd.Connected() {
		return nil
	}
	conn, err := dbus.NewWithContext(context.Background())
	if err != nil {
		return fmt.Errorf("cannot reach systemd: %w", err)
	}
	k.systemd = conn
	return nil
}

// FollowUnit calls Changed whenever systemd has news of k3s, until ctx ends or the bus goes.
// go-systemd's own subscription would wake the daemon for every pod's mounts and scopes.
func (k *K3s) FollowUnit(ctx context.Context) error {
	conn, err := bus.ConnectSystemBus(bus.WithContext(ctx))
	if err != nil {
		return err
	}
	defer conn.Close()
	signals := make(chan *bus.Signal, 1)
	conn.Signal(signals)
	const manager = "/org/freedesktop/systemd1"
	unit := bus.ObjectPath(manager + "/unit/" + dbus.PathBusEscape(k.unit()))
	if err := conn.AddMatchSignal(bus.WithMatchObjectPath(unit)); err != nil {
		return err
	}
	systemd := conn.Object("org.freedesktop.systemd1", manager)
	if err := systemd.Call("org.freedesktop.systemd1.Manager.Subscribe", 0).Err; err != nil {
		return err
	}
	for range signals {
		k.Changed()
	}
	return errors.New("the system bus has closed")
}

// Unit is what systemd says of k3s.
type Unit struct {
	// Active means that k3s has reported ready and still runs.
	Active, Stopped bool
	// Ended means that k3s is starting over, after it has ended by itself.
	Ended bool
}

// Unit asks systemd about k3s.
func (k *K3s) Unit(ctx context.Context) (Unit, error) {
	if err := k.connect(); err != nil {
		return Unit{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	statuses, err := k.systemd.ListUnitsByNamesContext(ctx, []string{k.unit()})
	if err != nil || len(statuses) != 1 {
		return Unit{}, errors.Join(errors.New("cannot ask systemd about k3s"), err)
	}
	status := statuses[0]
	// systemd restarts k3s without end, so a failed unit is one that exited badly when told to stop.
	down := status.ActiveState == "inactive" || status.ActiveState == "failed"
	u := Unit{Active: status.ActiveState == "active", Stopped: down && status.JobType == "" || status.JobType == "stop"}
	if u.Active || u.Stopped {
		return u, nil
	}
	restarts, err := k.systemd.GetServicePropertyContext(ctx, k.unit(), "NRestarts")
	if err != nil {
		return u, fmt.Errorf("cannot ask systemd about k3s: %w", err)
	}
	count, _ := restarts.Value.Value().(uint32)
	u.Ended = count > 0 || strings.HasPrefix(status.SubState, "auto-restart")
	return u, nil
}
