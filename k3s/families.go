package k3s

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
func familiesOf(c *Config, name string) families {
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

// defaultRangesV6 are k3s's defaults on a node whose first address is IPv6.
var defaultRangesV6 = map[string]string{"cluster-cidr": "fd00:42::/56", "service-cidr": "fd00:43::/112"}

// rangesOf returns cluster-cidr or service-cidr, or the default for the node's first address.
func rangesOf(c *Config, name string) []string {
	if node := familiesOf(c, "node-ip"); len(c.Settings[name].Values) == 0 && len(node) > 0 && node[0] == ipv6 {
		return []string{defaultRangesV6[name]}
	}
	return c.Values(name)
}

// checkFamilies reports the mixtures of IPv4 and IPv6 that a server exits on.
func (m *model) checkFamilies(c *Config) {
	pods, services, node := familiesOf(c, "cluster-cidr"), familiesOf(c, "service-cidr"), familiesOf(c, "node-ip")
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
	ownAddresses := len(node) > 0 && !c.Bool("disable-agent") && !hasVPN(c)
	const mismatch = "cluster-cidr is %s and service-cidr is %s, and k3s exits unless they agree; " +
		"give both the same IP families, in the same order"
	switch {
	case !slices.Equal(pods, services) && (guessed || c.Bool("disable-agent")):
		m.found.Warnf(at, mismatch, pods, services)
	case !slices.Equal(pods, services):
		m.found.Errorf(at, mismatch, pods, services)
	case ownAddresses && len(node) == 1 && !slices.Equal(pods, node):
		m.found.Errorf(c.Settings["node-ip"].Pos, "node-ip is %s alone and cluster-cidr is %s, which k3s exits on; "+
			"give node-ip an address of each family of cluster-cidr", node, pods)
	default:
		m.checkAdvertised(c, services[0])
	}
}

// checkAdvertised follows k3s to the API server's address, which must be of the first service range's family.
func (m *model) checkAdvertised(c *Config, family string) {
	if c.Bool("disable-apiserver") || hasVPN(c) ||
		m.passes("advertise-address") || m.passes("endpoint-reconciler-type") {
		return
	}
	// With neither of these, the range's family is that of an address which only the node knows.
	report := m.found.Warnf
	if len(familiesOf(c, "service-cidr"))+len(familiesOf(c, "node-ip")) > 0 {
		report = m.found.Errorf
	}
	for _, name := range []string{"advertise-address", "node-external-ip", "node-ip"} {
		if given := familiesOf(c, name); len(given) > 0 {
			if given[0] != family {
				report(c.Settings[name].Pos, "%s starts with an %s address and service-cidr with an %s range, "+
					"which the API server exits on; put the same family first in both", name, given[0], family)
			}
			return
		}
	}
}

func hasVPN(c *Config) bool { return c.Value("vpn-auth")+c.Value("vpn-auth-file") != "" }
