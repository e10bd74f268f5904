package check

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

// families is the IP families of a setting, in order.
type families []string

const ipv4, ipv6 = "IPv4", "IPv6"

func (f families) String() string { return strings.Join(f, " and ") }

// familiesOf returns those of the addresses or ranges that a setting is given.
func (c checker) familiesOf(name string) families {
	if len(c.Settings[name].Values) == 0 {
		return nil
	}
	var found families
	for _, item := range c.Values(name) {
		address, _, _ := strings.Cut(item, "/")
		ip, err := netip.ParseAddr(address)
		family := ipv6
		if ip.Unmap().Is4() {
			family = ipv4
		}
		if err == nil && !slices.Contains(found, family) {
			found = append(found, family)
		}
	}
	return found
}

// checkFamilies reports the mixtures of IPv4 and IPv6 that a server exits on.
func (c checker) checkFamilies() {
	pods, services, node := c.familiesOf("cluster-cidr"), c.familiesOf("service-cidr"), c.familiesOf("node-ip")
	at := cmp.Or(c.Settings["service-cidr"].Pos, c.Settings["cluster-cidr"].Pos)
	// A range that is not given has the family of the node's first address.
	guessed := len(node) == 0 && len(pods)+len(services) == 1
	fallback := append(slices.Clone(node), ipv4)[:1]
	for _, given := range []*families{&pods, &services} {
		if len(*given) == 0 {
			*given = fallback
		}
	}
	// k3s takes the node's addresses from a VPN, and with no agent it has none.
	ownAddresses := len(node) > 0 && !c.Bool("disable-agent") && !c.hasVPN()
	const mismatch = "cluster-cidr is %s and service-cidr is %s, and k3s exits unless they agree; " +
		"give both the same IP families, in the same order"
	switch {
	case !slices.Equal(pods, services) && (guessed || c.Bool("disable-agent")):
		c.found.Warnf(at, mismatch, pods, services)
	case !slices.Equal(pods, services):
		c.found.Errorf(at, mismatch, pods, services)
	case ownAddresses && len(node) == 1 && !slices.Equal(pods, node):
		c.found.Errorf(c.Settings["node-ip"].Pos, "node-ip is %s alone and cluster-cidr is %s, which k3s exits on; "+
			"give node-ip an address of each family of cluster-cidr", node, pods)
	default:
		c.checkAdvertised(services[0])
	}
}

// checkAdvertised follows k3s to the API server's address, which must be of the first service range's family.
func (c checker) checkAdvertised(family string) {
	if c.Bool("disable-apiserver") || c.hasVPN() ||
		c.passes("advertise-address") || c.passes("endpoint-reconciler-type") {
		return
	}
	// With neither of these, the range's family is that of an address which only the node knows.
	report := c.found.Warnf
	if len(c.familiesOf("service-cidr"))+len(c.familiesOf("node-ip")) > 0 {
		report = c.found.Errorf
	}
	for _, name := range []string{"advertise-address", "node-external-ip", "node-ip"} {
		if given := c.familiesOf(name); len(given) > 0 {
			if given[0] != family {
				report(c.Settings[name].Pos, "%s starts with an %s address and service-cidr with an %s range, "+
					"which the API server exits on; put the same family first in both", name, given[0], family)
			}
			return
		}
	}
}

func (c checker) hasVPN() bool { return c.Value("vpn-auth")+c.Value("vpn-auth-file") != "" }
