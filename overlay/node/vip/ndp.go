//go:build linux

package vip

import (
	"bytes"
	"cmp"
	"errors"
	"net"
	"net/netip"

	"github.com/mdlayher/ndp"
	"golang.org/x/net/ipv6"
)

// ndpPort sends the solicitations and advertisements of RFC 4861.
type ndpPort struct {
	*ndp.Conn
	port *net.Interface
	// group is where neighbours ask for the address.
	address, group netip.Addr
}

func listenNDP(port *net.Interface, address netip.Addr) (protocol, error) {
	group, err := ndp.SolicitedNodeMulticast(address)
	if err != nil {
		return nil, err
	}
	// A neighbour that knows the address asks at the address itself.
	conn, _, err := ndp.Listen(port, ndp.Unspecified)
	if err != nil {
		return nil, err
	}
	var filter ipv6.ICMPFilter
	filter.SetAll(true)
	filter.Accept(ipv6.ICMPTypeNeighborSolicitation)
	filter.Accept(ipv6.ICMPTypeNeighborAdvertisement)
	err = errors.Join(conn.SetICMPFilter(&filter), conn.JoinGroup(group),
		conn.SetControlMessage(ipv6.FlagHopLimit|ipv6.FlagInterface, true))
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return ndpPort{conn, port, address, group}, nil
}

func (p ndpPort) mac(as ndp.Direction) []ndp.Option {
	return []ndp.Option{&ndp.LinkLayerAddress{Direction: as, Addr: p.port.HardwareAddr}}
}

func (p ndpPort) ask() error {
	return p.WriteTo(&ndp.NeighborSolicitation{TargetAddress: p.address, Options: p.mac(ndp.Source)}, nil, p.group)
}

func (p ndpPort) tell() error { return p.advertise(netip.IPv6LinkLocalAllNodes()) }

func (p ndpPort) advertise(to netip.Addr) error {
	return p.WriteTo(&ndp.NeighborAdvertisement{
		Solicited: !to.IsMulticast(), Override: true, TargetAddress: p.address, Options: p.mac(ndp.Target),
	}, nil, to)
}

// sender returns the MAC address in a packet's options, if there is one.
func sender(options []ndp.Option) net.HardwareAddr {
	for _, option := range options {
		if mac, ok := option.(*ndp.LinkLayerAddress); ok {
			return mac.Addr
		}
	}
	return nil
}

func (p ndpPort) read() (m message, _ error) {
	// ReadFrom would drop the question of a machine that has no address yet, and is about to take this one.
	buffer := make([]byte, 256)
	size, control, from, err := p.ReadRaw(buffer)
	// A lower hop limit means that a router has passed the packet on.
	if err != nil || control == nil || control.IfIndex != p.port.Index || control.HopLimit != ndp.HopLimit {
		return m, err
	}
	packet, err := ndp.ParseMessage(buffer[:size])
	if from.WithZone("").IsUnspecified() {
		from = netip.IPv6LinkLocalAllNodes()
	}
	switch packet := packet.(type) {
	case *ndp.NeighborAdvertisement:
		if mac := sender(packet.Options); packet.TargetAddress == p.address && !bytes.Equal(mac, p.port.HardwareAddr) {
			m.claimant = cmp.Or(mac.String(), from.String())
		}
	case *ndp.NeighborSolicitation:
		if packet.TargetAddress == p.address && !bytes.Equal(sender(packet.Options), p.port.HardwareAddr) {
			m.answer = func() error { return p.advertise(from) }
		}
	}
	return m, err
}
