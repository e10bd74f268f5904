//go:build linux

// Package vip keeps the API's virtual IP on one healthy server.
//
// Servers compete for a Lease, each through its own API server, so a holder is one that can write to the
// datastore. The holder gives the address a lifetime in the kernel, counted from before each renewal was
// sent. Another server takes over only after it has seen the Lease unchanged for longer than that. So the
// address is gone in time whatever becomes of its holder's process, and no two clocks are compared.
package vip

import (
	"context"
	"log"
	"net/netip"
	"sync"

	"kiln/internal/wait"
)

// Settings say which address a server competes for, and how. The zero value asks for none.
type Settings struct {
	Address netip.Addr
	Node    string
	// Kubeconfig leads to the node's own API server.
	Kubeconfig string
	// Alone says that the datastore can have no other server, so that there is no need for a Lease.
	Alone bool
}

// Status is what a server knows of the virtual IP.
type Status struct {
	// Holder names the node that has the address, if any does, and Held says that it is this one.
	Holder string
	Held   bool
	// Fault says why this node cannot hold the address, and what to do.
	Fault string
}

// Keeper competes for the address in the background. One goroutine calls Want and Close.
type Keeper struct {
	// Changed is called, from another goroutine, when Status has something new.
	Changed func()

	settings Settings
	stop     func()
	check    wait.Signal

	lock   sync.Mutex
	status Status
}

// Want gives up any address of other settings, and competes on these. If they are the ones in force, the
// holder checks at once whether its API server is still there. It returns the Status.
func (k *Keeper) Want(s Settings) Status {
	if s == k.settings {
		k.check.Raise()
		return k.Status()
	}
	if k.stop != nil {
		k.stop()
	}
	k.settings, k.stop, k.check = s, nil, wait.NewSignal()
	k.show(Status{})
	if s.Address.IsValid() {
		ctx, cancel := context.WithCancel(context.Background())
		c := &candidate{Settings: s, check: k.check, show: k.show}
		var group sync.WaitGroup
		group.Go(func() { c.run(ctx) })
		k.stop = func() {
			cancel()
			group.Wait()
		}
	}
	return k.Status()
}

// Close hands the address over.
func (k *Keeper) Close() { k.Want(Settings{}) }

// Status may be called from any goroutine.
func (k *Keeper) Status() Status {
	k.lock.Lock()
	defer k.lock.Unlock()
	return k.status
}

func (k *Keeper) show(s Status) {
	k.lock.Lock()
	old := k.status
	k.status = s
	k.lock.Unlock()
	if s.Fault != "" && s.Fault != old.Fault {
		log.Print(s.Fault)
	}
	if s != old {
		k.Changed()
	}
}
