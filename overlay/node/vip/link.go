//go:build linux

package vip

import (
	"fmt"
	"net"
	"net/netip"
	"time"
)

// A probe asks so many times, and waits so long after each.
const (
	probes     = 3
	probePause = 150 * time.Millisecond
)

// protocol is ARP or neighbour discovery, for one address on one port.
type protocol interface {
	// ask asks who has the address, and tell tells everybody that this port has.
	ask() error
	tell() error
	// read waits for a packet. Its message is empty unless it is another machine's, and about the address.
	read() (message, error)
	Close() error
}

// message is a claim to the address, or a question.
type message struct {
	claimant string
	answer   func() error
}

// link speaks for the address on a port, which the kernel does not reliably do for one on loopback.
type link struct {
	protocol
	heard  chan message
	closed chan struct{}
}

func listen(port *net.Interface, address netip.Addr) (*link, error) {
	open := listenNDP
	if address.Is4() {
		open = listenARP
	}
	p, err := open(port, address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w", port.Name, err)
	}
	l := &link{p, make(chan message), make(chan struct{})}
	go l.pass()
	return l, nil
}

func (l *link) pass() {
	for {
		select {
		case <-l.closed:
			return
		default:
		}
		// A damaged packet or a port that goes down fails only one read.
		if m, err := l.read(); err == nil && (m.claimant != "" || m.answer != nil) {
			select {
			case l.heard <- m:
			case <-l.closed:
			}
		}
	}
}

func (l *link) close() {
	close(l.closed)
	_ = l.Close() // nothing is left to send
}

// announce also draws out a machine that has taken the address since the probe. It may fail unnoticed, as
// it is repeated.
func (l *link) announce() { _, _ = l.ask(), l.tell() }

// probe names a machine that answers for the address, if one does.
func (l *link) probe() (string, error) {
	for range probes {
		if err := l.ask(); err != nil {
			return "", fmt.Errorf("cannot ask whether it is in use: %w", err)
		}
		for pause, over := time.After(probePause), false; !over; {
			select {
			case m := <-l.heard:
				if m.claimant != "" {
					return m.claimant, nil
				}
			case <-pause:
				over = true
			}
		}
	}
	return "", nil
}
