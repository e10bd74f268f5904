//go:build linux

package route

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"kiln/overlay/node/host/hosttest"
)

func TestRouter(t *testing.T) {
	link := func(name string, addresses ...string) Link {
		l := Link{Name: name, Physical: true, Carrier: true}
		for _, a := range addresses {
			l.Addresses = append(l.Addresses, netip.MustParseAddr(a))
		}
		return l
	}
	for _, c := range []struct {
		name   string
		links  []Link
		routed string
		alone  bool
		want   string
		after  time.Duration
		ran    string
	}{
		{"a gateway", []Link{link("eth0", "10.0.0.2"), link("eth1", "fd00::2", "10.1.0.2")}, "eth1", true, "10.1.0.2", 0, ""},
		{"no gateway", []Link{link("eth0", "fec0::2", "10.0.2.15")}, "", false, "10.0.2.15", routeGrace, "default dev eth0"},
		{"another port may get one", []Link{link("eth0", "10.0.0.2"), link("eth1")}, "", false, "10.0.0.2", LeaseGrace,
			"default dev eth0"},
		{"no network", []Link{link("eth0")}, "", true, LoneAddress, LeaseGrace, "type dummy"},
		{"no network for a member", []Link{link("eth0")}, "", false, "", time.Hour, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := hosttest.New(t)
			s.Write("/proc/net/route", c.routed+"\t00000000\t0100000A\t0003\t0\t0\t1024\t00000000\t0\t0\t0\n")
			r, got, waited := Router{Root: s.Root, Run: s.Run}, "", time.Duration(0)
			for ; waited < time.Hour; waited += time.Second {
				if got, _ = r.Address(t.Context(), c.links, time.Unix(1e9, 0).Add(waited), c.alone); got != "" {
					break
				}
			}
			ran := strings.Join(s.Ran, "\n")
			if got != c.want || waited != c.after || !strings.Contains(ran, c.ran) || c.ran == "" && ran != "" {
				t.Errorf("got %q after %v by %q, want %q after %v by %q", got, waited, ran, c.want, c.after, c.ran)
			}
		})
	}
}
