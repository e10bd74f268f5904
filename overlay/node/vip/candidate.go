//go:build linux

package vip

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"syscall"
	"time"

	"kiln/internal/wait"
)

const (
	// holdTime is how long a renewal lets the holder keep the address. It is as long as a failover within
	// 15 s allows, so that a slow datastore moves the address seldom.
	holdTime = 9 * time.Second
	// leaseTime is how long the others wait. The kernel counts whole seconds, and may be one late. It also
	// outlasts an election in etcd, which takes k3s up to 10 s.
	leaseTime = holdTime + 2*time.Second

	renewPause = 2 * time.Second
	pollPause  = time.Second
	// retryPause follows a fault, and lets another server have the first try.
	retryPause = 2 * time.Second
	// portPause is how often a server that stands by checks that it could take over.
	portPause = 30 * time.Second
	// After its first renewals, a holder announces itself and looks for other servers only at every so many.
	firstRenewals, announceEvery = 3, 30
)

// candidate is one server's part in the election.
type candidate struct {
	Settings
	check wait.Signal
	show  func(Status)
	lease *lease
}

func (c *candidate) run(ctx context.Context) {
	c.lease = newLease(c.Settings)
	defer c.lease.close()
	for ctx.Err() == nil {
		if err := c.compete(ctx); err != nil {
			_ = c.lease.read(ctx) // it only names the holder
			c.show(Status{Holder: c.lease.holder(), Fault: fmt.Sprintf("cannot hold the vip %s: %v", c.Address, err)})
			wait.Sleep(ctx, retryPause)
		}
	}
}

// compete stands by for a while, or takes the address and holds it for as long as it can. Its errors are
// for the owner to mend.
func (c *candidate) compete(ctx context.Context) error {
	port, err := findPort(c.Address)
	if err != nil {
		return err
	}
	if !c.lease.isOpen(ctx) {
		c.standBy(ctx)
		return nil
	}
	if err := checkUnassigned(c.Address); err != nil {
		return err
	}
	link, err := listen(port, c.Address)
	if err != nil {
		return err
	}
	defer link.close()
	if other, err := link.probe(); err != nil {
		return err
	} else if other != "" && c.lease.isOpen(ctx) {
		return conflict(other)
	} else if other != "" {
		return nil // another server was quicker
	}
	began := time.Now()
	if err := c.lease.take(ctx); isRefusal(err) {
		return err
	} else if err != nil {
		wait.Sleep(ctx, pollPause)
		return nil
	}

	log.Printf("taking the vip %s on %s", c.Address, port.Name)
	why, fault := c.hold(ctx, port, link, began.Add(holdTime))
	log.Printf("giving up the vip %s: %v", c.Address, errors.Join(why, fault))
	// An address that cannot be removed runs out before the Lease does.
	if err := unassign(c.Address); err != nil {
		return err
	}
	c.show(Status{})
	c.lease.release(context.WithoutCancel(ctx))
	return fault
}

func conflict(other string) error {
	return fmt.Errorf("another machine, %s, answers for it; take an address that is unused and outside "+
		"the DHCP server's range", other)
}

// standBy follows the Lease until it is open, or the port is due for a check.
func (c *candidate) standBy(ctx context.Context) {
	for end := time.Now().Add(portPause); ctx.Err() == nil && time.Now().Before(end); {
		c.show(Status{Holder: c.lease.holder()})
		pause := pollPause
		if left := c.lease.left(); left > 0 {
			pause = min(pause, left)
		}
		if wait.Sleep(ctx, pause); c.lease.isOpen(ctx) {
			return
		}
	}
}

// renewal is the outcome of one.
type renewal struct {
	until time.Time
	err   error
}

// hold keeps the address until the given time, and for as long as renewals move that. It returns why it has
// ended, or a fault.
func (c *candidate) hold(ctx context.Context, port *net.Interface, link *link, until time.Time) (why, fault error) {
	if err := assign(c.Address, until); err != nil {
		return nil, err
	}
	link.announce()
	status := Status{Holder: c.Node, Held: true}
	c.show(status)

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Renewals overlap: one that was sent to a dead leader of etcd is never answered, and a slow one still counts.
	renewals := make(chan renewal)
	term := c.lease.seen.Spec.Term
	begin := func(findPeers bool) {
		r := renewal{until: time.Now().Add(holdTime)}
		// A port that networkd sets up afresh is back before the address runs out.
		if now, err := findPort(c.Address); err != nil {
			r.err = err
		} else if now.Index != port.Index {
			r.err = fmt.Errorf("its subnet has moved from %s", port.Name)
		} else {
			r.err = c.lease.renew(ctx, term, findPeers)
		}
		select {
		case renewals <- r:
		case <-ctx.Done():
		}
	}
	go begin(true)

	tick := time.NewTicker(renewPause)
	defer tick.Stop()
	var claimed time.Time
	failure := errors.New("the API server has not answered")
	for count := 0; time.Now().Before(until); {
		select {
		case <-ctx.Done():
			return errors.New("it is no longer wanted here"), nil
		case <-time.After(time.Until(until)):
		case <-c.check:
			go begin(false)
		case <-tick.C:
			count++
			due := count <= firstRenewals || count%announceEvery == 0
			go begin(due)
			if due && time.Now().Before(until) {
				link.announce()
			}
			if time.Since(claimed) > 2*announceEvery*renewPause {
				status.Fault = ""
			}
		case m := <-link.heard:
			if m.claimant != "" {
				claimed, status.Fault = time.Now(), fmt.Sprintf("the vip %s is in conflict: %v", c.Address, conflict(m.claimant))
			} else if time.Now().Before(until) {
				_ = m.answer() // the neighbour asks again
			}
		case r := <-renewals:
			switch {
			case errors.Is(r.err, syscall.ECONNREFUSED):
				return errors.New("k3s has stopped"), nil
			case errors.Is(r.err, errMistakable):
				return nil, r.err
			case isLost(r.err):
				return errors.New("its Lease has been taken or deleted"), nil
			case r.err != nil:
				failure = r.err
			case r.until.After(until):
				until = r.until
				if err := assign(c.Address, until); err != nil {
					return nil, err
				}
			}
		}
		c.show(status)
	}
	return fmt.Errorf("it was not renewed for %s: %w", holdTime, failure), nil
}
