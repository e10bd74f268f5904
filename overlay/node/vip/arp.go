//go:build linux

package vip

import (
	"bytes"
	"net"
	"net/netip"
	"slices"

	"github.com/mdlayher/arp"
)

var broadcast = net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// arpPort sends the probes and announcements of RFC 5227.
type arpPort struct {
	*arp.Client
	address netip.Addr
}

func listenARP(port *net.Interface, address netip.Addr) (protocol, error) {
	client, err := arp.Dial(port)
	return arpPort{client, address}, err
}

func (p arpPort) ask() error  { return p.request(netip.IPv4Unspecified()) }
func (p arpPort) tell() error { return p.request(p.address) }

func (p arpPort) request(from netip.Addr) error {
	packet, err := arp.NewPacket(arp.OperationRequest, p.HardwareAddr(), from, make(net.HardwareAddr, 6), p.address)
	if err != nil {
		return err
	}
	return p.WriteTo(packet, broadcast)
}

func (p arpPort) read() (m message, _ error) {
	packet, _, err := p.Read()
	switch {
	case err != nil || bytes.Equal(packet.SenderHardwareAddr, p.HardwareAddr()):
	case packet.SenderIP == p.address:
		if !isOwn(packet.SenderHardwareAddr) {
			m.claimant = packet.SenderHardwareAddr.String()
		}
	case packet.Operation == arp.OperationRequest && packet.TargetIP == p.address:
		m.answer = func() error { return p.Reply(packet, p.HardwareAddr(), p.address) }
	}
	return m, err
}

// isOwn matters because the kernel answers for the address on each of its ports, and two may share a switch.
func isOwn(mac net.HardwareAddr) bool {
	ports, _ := net.Interfaces() // a failure reads as another machine
	return slices.ContainsFunc(ports, func(port net.Interface) bool { return bytes.Equal(port.HardwareAddr, mac) })
}
