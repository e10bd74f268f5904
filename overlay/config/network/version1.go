package network

import (
	"cmp"
	"net/netip"
	"slices"

	"kiln/overlay/config/unitfile"
	"kiln/overlay/config/value"
)

const fromVersion1 = "version 1"

// readVersion1 reads cloud-init's own format, a list of typed entries.
func (c *Config) readVersion1(v value.Value) {
	v.Read(value.Keys{"version": value.Skip, "config": func(v value.Value) {
		var looseRoutes []value.Value
		for _, entry := range v.Items() {
			if entry.Get("type").IsEmpty() {
				entry.Errorf("needs a type, such as physical")
			}
			kindName := entry.Get("type").OneOf("physical", "bond", "bridge", "vlan", "nameserver", "route", "loopback")
			switch kindName {
			case "physical":
				c.readInterface(entry, ethernet)
			case "bond", "bridge", "vlan":
				c.readInterface(entry, kind(kindName))
			case "nameserver":
				c.readNameserver(entry)
			case "route":
				looseRoutes = append(looseRoutes, entry)
			}
		}
		for _, entry := range looseRoutes {
			c.placeRoute(entry)
		}
	}})
}

func (c *Config) readInterface(v value.Value, k kind) {
	name := linkID(v.Get("name"))
	if name == "" {
		v.Errorf("needs a name")
		return
	}
	l := c.define(name, k, fromVersion1, v.At)
	keys := value.Keys{
		"type": value.Skip, "name": value.Skip, "id": value.Skip,
		"mtu":         set(l.device, "MTUBytes", mtu),
		"accept-ra":   set(l.network, "IPv6AcceptRA", yesNo),
		"mac_address": set(l.device, "MACAddress", mac),
		"subnets":     value.EachItem(l.readSubnet),
	}
	switch k {
	case ethernet:
		keys["mac_address"] = set(l.match, "PermanentMACAddress", mac)
		keys["wakeonlan"] = value.Into(&l.wakeOnLAN, value.Value.Bool)
	case vlan:
		keys["vlan_id"], keys["vlan_link"] = set(l.parameters, "Id", vlanID), value.Into(&l.parent, linkID)
	default:
		keys[string(k)+"_interfaces"] = value.Into(&l.members, linkIDs)
		keys["params"] = func(v value.Value) {
			parameters := value.Keys{}
			for name, read := range l.parameterKeys() {
				parameters[name], parameters[string(k)+"-"+name] = read, read
			}
			v.Read(parameters)
		}
	}
	l.faulty = !v.Clean(func() { v.Read(keys) })
	if len(l.match) > 0 && nameForm.MatchString(name) {
		l.setName = name
	}
}

func (l *link) readSubnet(v value.Value) {
	if v.Get("type").IsEmpty() {
		v.Errorf("needs a type, such as dhcp4 or static")
	}
	switch v.Get("type").OneOf("dhcp", "dhcp4", "dhcp6", "static", "static6", "manual",
		"ipv6_slaac", "ipv6_dhcpv6-stateless", "ipv6_dhcpv6-stateful") {
	case "dhcp", "dhcp4":
		l.dhcp4 = true
	case "dhcp6", "ipv6_dhcpv6-stateful":
		l.dhcp6 = true
	case "ipv6_slaac", "ipv6_dhcpv6-stateless":
		l.network["IPv6AcceptRA"] = "yes"
	case "static", "static6":
		l.addresses = append(l.addresses, prefix(withMask(v, v.Get("address"))))
	}
	v.Read(value.Keys{
		"type": value.Skip, "address": value.Skip, "netmask": value.Skip, "prefix": value.Skip, "broadcast": value.Skip,
		"ipv4": value.Skip, "ipv6": value.Skip, "control": value.Skip,
		"metric":          set(l.dhcp4Options, "RouteMetric", count),
		"dns_nameservers": func(v value.Value) { l.dns = append(l.dns, Addresses(v)...) },
		"dns_search":      func(v value.Value) { l.search = append(l.search, Domains(v)...) },
		"gateway": func(gateway value.Value) {
			route := unitfile.Options{"Gateway": Address(gateway)}
			set(route, "Metric", count)(v.Get("metric"))
			if route["Gateway"] != "" {
				l.routes = append(l.routes, route)
			}
		},
		"routes": value.EachItem(func(v value.Value) { l.routes = append(l.routes, version1Route(v)) }),
	})
}

// withMask joins an address to the netmask or prefix that stands beside it, or to cloud-init's default.
func withMask(parent, address value.Value) value.Value {
	text := address.Word()
	if addr, err := netip.ParseAddr(text); err == nil {
		usual := "24"
		if addr.IsUnspecified() {
			usual = "0"
		} else if addr.Is6() {
			usual = "64"
		}
		text += "/" + cmp.Or(parent.Get("prefix").Word(), parent.Get("netmask").Word(), usual)
	}
	return address.WithText(text)
}

func version1Route(v value.Value) unitfile.Options {
	o := unitfile.Options{}
	to := set(o, "Destination", func(network value.Value) string { return destination(withMask(v, network)) })
	v.Read(value.Keys{
		"type": value.Skip, "netmask": value.Skip, "prefix": value.Skip, "network": to, "destination": to,
		"gateway": set(o, "Gateway", Address), "metric": set(o, "Metric", count),
	})
	return o
}

func (c *Config) readNameserver(v value.Value) {
	dns, search := &c.DNS, &c.Search
	if l := c.links[linkID(v.Get("interface"))]; l != nil {
		dns, search = &l.dns, &l.search
	}
	v.Read(value.Keys{
		"type": value.Skip, "interface": value.Skip,
		"address": func(v value.Value) { *dns = append(*dns, Addresses(v)...) },
		"search":  func(v value.Value) { *search = append(*search, Domains(v)...) },
	})
}

// placeRoute gives a route that names no interface to the one that reaches its gateway.
func (c *Config) placeRoute(v value.Value) {
	var route unitfile.Options
	if !v.Clean(func() { route = version1Route(v) }) {
		return
	}
	links := c.sorted()
	i := slices.IndexFunc(links, func(l *link) bool { return l.reaches(route["Gateway"]) })
	if i < 0 {
		i = slices.IndexFunc(links, func(l *link) bool { return l.dhcp4 || l.dhcp6 })
	}
	if i < 0 {
		v.Warnf("is ignored, as no interface reaches its gateway; move it to a subnet's routes")
		return
	}
	links[i].routes = append(links[i].routes, route)
}

func (l *link) reaches(gateway string) bool {
	addr, err := netip.ParseAddr(gateway)
	return err == nil && slices.ContainsFunc(l.addresses, func(p netip.Prefix) bool { return p.Contains(addr) })
}
