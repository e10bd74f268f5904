//go:build linux

package vip

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// LinkIndex is that of loopback, where the address lies. On the port, k3s would take it for the node's own
// or refuse to choose, and networkd would remove it.
const LinkIndex = 1

func onLoopback(address netip.Addr) *netlink.Addr {
	return &netlink.Addr{
		IPNet: netlink.NewIPNet(address.AsSlice()), LinkIndex: LinkIndex,
		// With this scope, or for IPv6 with no preferred lifetime, no new connection comes from it.
		Scope: unix.RT_SCOPE_HOST, Flags: unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE,
	}
}

// assign has the kernel keep the address until the given time.
func assign(address netip.Addr, until time.Time) error {
	a := onLoopback(address)
	// A lifetime of 0 would mean for ever.
	if a.ValidLft = int(time.Until(until).Round(time.Second).Seconds()); a.ValidLft <= 0 {
		return nil
	}
	if err := netlink.AddrReplace(nil, a); err != nil {
		return fmt.Errorf("cannot add it: %w", err)
	}
	return nil
}

func unassign(address netip.Addr) error {
	if err := netlink.AddrDel(nil, onLoopback(address)); err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
		return fmt.Errorf("cannot remove it: %w", err)
	}
	return nil
}

func family(address netip.Addr) int {
	if address.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

// checkUnassigned fails if this machine has the address from anybody but an earlier kiln-node.
func checkUnassigned(address netip.Addr) error {
	all, err := netlink.AddrList(nil, family(address))
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return err
	}
	for _, a := range all {
		if a.IP.Equal(address.AsSlice()) && (a.LinkIndex != LinkIndex || a.Flags&unix.IFA_F_PERMANENT != 0) {
			return errors.New("this node has that address already, from its network config, DHCP or a program " +
				"such as kube-vip; take an unused one")
		}
	}
	return nil
}

// findPort returns the port on the address's subnet. It goes by routes, as an address from DHCPv6 has no prefix.
func findPort(address netip.Addr) (*net.Interface, error) {
	routes, err := netlink.RouteList(nil, family(address))
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, err
	}
	var port *net.Interface
	longest := 0
	for _, r := range routes {
		if r.Dst == nil || r.Gw != nil || r.Via != nil || !r.Dst.Contains(address.AsSlice()) {
			continue
		}
		link, err := netlink.LinkByIndex(r.LinkIndex)
		if err != nil { // it has gone, or the route has none
			continue
		}
		a := link.Attrs()
		if bits, _ := r.Dst.Mask.Size(); bits > longest && a.RawFlags&unix.IFF_LOWER_UP != 0 && a.EncapType == "ether" {
			longest = bits
			port = &net.Interface{Index: a.Index, MTU: a.MTU, Name: a.Name, HardwareAddr: a.HardwareAddr, Flags: a.Flags}
		}
	}
	if port == nil {
		return nil, errors.New("no connected port of this node is on its subnet; check the cable, or take an " +
			"unused address of the subnet that the servers share")
	}
	if address.Is4() && longest < 31 {
		if n := binary.BigEndian.Uint32(address.AsSlice()); n<<longest == 0 || ^n<<longest == 0 {
			return nil, fmt.Errorf("it is the first or last address of the subnet on %s; take one between them", port.Name)
		}
	}
	if looksOnLoopback(address, routes) {
		return nil, errMistakable
	}
	return port, nil
}

var errMistakable = errors.New("k3s would take it for the node's own address, as the default route's port has " +
	"none of that family; give that port one")

// looksOnLoopback reports whether Kubernetes's ChooseHostInterface would seek the node's address there.
func looksOnLoopback(address netip.Addr, routes []netlink.Route) bool {
	first := slices.IndexFunc(routes, func(r netlink.Route) bool {
		return r.Type == unix.RTN_UNICAST && (r.Dst == nil || r.Dst.IP.IsUnspecified())
	})
	if first < 0 {
		return false
	}
	index := routes[first].LinkIndex
	if hops := routes[first].MultiPath; len(hops) > 0 {
		index = hops[0].LinkIndex
	}
	all, err := netlink.AddrList(nil, family(address))
	return err == nil && !slices.ContainsFunc(all, func(a netlink.Addr) bool {
		return a.LinkIndex == index && a.IP.IsGlobalUnicast()
	})
}
