//go:build e2e && linux

package vip

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"kiln/e2e/k3stest"
)

// A server that is alone needs no k3s, which leaves the kernels of its neighbours as the judges.
func TestOnTheLink(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"192.0.2.100", "2001:db8::100"} {
		t.Run(text, func(t *testing.T) {
			t.Parallel()
			address, network := netip.MustParseAddr(text), k3stest.NewNetwork(t)
			a, b, desk := newMachine(t, network, "a"), newMachine(t, network, "b"), newMachine(t, network, "desk")
			for i, m := range []*machine{a, b, desk} {
				// With arp_ignore, as for IPVS, the kernel does not answer for loopback.
				m.Shell(fmt.Sprintf("ip address add 2001:db8::%d/64 dev eth0 nodad; "+
					"echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore", i+1))
			}
			host := netip.PrefixFrom(address, address.BitLen()).String()
			knows := func(m *machine) error {
				out, err := desk.Command("ip", "neighbour", "show", "to", text).Output()
				if err != nil || !strings.Contains(string(out), m.mac()) {
					return fmt.Errorf("the desk has %q, want %s's %s: %w", out, m.Name, m.mac(), err)
				}
				return nil
			}
			// The holder's kernel refuses the connection.
			reaches := func(m *machine) error {
				_, err := desk.Dial(t.Context(), "tcp", netip.AddrPortFrom(address, 9).String())
				if !errors.Is(err, syscall.ECONNREFUSED) {
					return fmt.Errorf("connecting: %w", err)
				}
				return knows(m)
			}
			expectHolders := func(limit time.Duration, want ...*machine) time.Duration {
				t.Helper()
				return k3stest.Eventually(t, limit, func() error {
					if got := holders(t, address, a, b); !slices.Equal(got, want) {
						return fmt.Errorf("%d have the address; a shows %+v, b %+v", len(got), a.status(), b.status())
					}
					return nil
				})
			}
			forbidTwoHolders(t, address, a, b)

			desk.Shell("ip address add " + host + " dev eth0 nodad")
			a.startKeeper(address, true)
			a.expectFault("another machine, " + desk.mac() + ", answers")
			expectHolders(0)
			desk.startKeeper(address, true)
			desk.expectFault("has that address already")
			desk.endKeeper(syscall.SIGTERM)
			desk.Shell("ip address delete " + host + " dev eth0")
			expectHolders(10*time.Second, a)
			must(t, reaches(a))
			a.expectStatus(Status{Holder: "a", Held: true})
			out, err := a.Command("sh", "-c", "ip address show dev eth0; ip route get 192.0.2.9; ip route get 2001:db8::109").
				Output()
			if err != nil || strings.Contains(string(out), text) {
				t.Errorf("the holder has the address on its port, or sends from it: %v\n%s", err, out)
			}

			b.startKeeper(address, true)
			b.expectFault("another machine, " + a.mac() + ", answers")
			a.endKeeper(syscall.SIGTERM)
			expectHolders(10*time.Second, b)
			// The desk has not asked again, so this is the announcement's doing.
			k3stest.Eventually(t, time.Second, func() error { return knows(b) })
			must(t, reaches(b))

			desk.Shell("ip address add " + host + " dev eth0 nodad")
			b.expectFault("in conflict: another machine, " + desk.mac())
			b.endKeeper(syscall.SIGKILL)
			t.Logf("the kernel removed the address %s after its keeper was killed", expectHolders(leaseTime))
		})
	}
}

// The kernel answers for the address on every port, so the holder hears its own machine.
func TestTwoPortsOnOneSwitch(t *testing.T) {
	t.Parallel()
	m := newMachine(t, k3stest.NewNetwork(t), "a")
	m.Shell(`ip link add switch up type bridge
		for n in 1 2; do
			ip link add port$n up type veth peer name jack$n; ip link set jack$n master switch up
			ip address add 198.51.100.$n/24 dev port$n
		done`)
	m.startKeeper(netip.MustParseAddr("198.51.100.100"), true)
	k3stest.Eventually(t, 20*time.Second, func() error {
		if s := m.status(); !s.Held {
			return fmt.Errorf("it shows %+v", s)
		}
		return nil
	})
	time.Sleep(renewPause + time.Second) // for an announcement, and the answers to it
	if s := m.status(); s.Fault != "" {
		t.Error(s.Fault)
	}
}

// With only a link-local address on the default route's port, Kubernetes takes the node's from loopback.
func TestAddressGoesWhereK3sWouldTakeIt(t *testing.T) {
	t.Parallel()
	m, address := newMachine(t, k3stest.NewNetwork(t), "a"), netip.MustParseAddr("2001:db8::100")
	m.Shell("ip address add 2001:db8::1/128 dev eth0 nodad; ip address add fe80::2/64 dev eth0 nodad; " +
		"ip route add 2001:db8::/64 dev eth0; ip route add default via fe80::1 dev eth0")
	m.startKeeper(address, true)
	m.expectStatus(Status{Holder: "a", Held: true})
	m.Shell("ip address delete 2001:db8::1/128 dev eth0")
	m.expectFault("k3s would take it")
	if len(holders(t, address, m)) > 0 {
		t.Error("the address has stayed")
	}
}

func TestAddressesThatNoPortCanHave(t *testing.T) {
	t.Parallel()
	m := newMachine(t, k3stest.NewNetwork(t), "a")
	for address, fault := range map[string]string{
		"198.51.100.1": "no connected port", "2001:db8::1": "no connected port",
		"192.0.2.0": "first or last", "192.0.2.255": "first or last", m.IP: "has that address already",
	} {
		m.startKeeper(netip.MustParseAddr(address), true)
		m.expectFault(fault)
		m.endKeeper(syscall.SIGTERM)
	}
}
