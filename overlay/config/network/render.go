package network

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/overlay/config/draft"
	"kiln/overlay/config/unitfile"
	"kiln/overlay/config/value"
)

// filePrefix sorts before the image's file that gives DHCP to every other interface.
const filePrefix = "/etc/systemd/network/10-kiln-"

// Render checks the links against each other and gives the draft their files. It is called once, after all is read.
func (c *Config) Render(d *draft.Draft) {
	c.relate(d)
	var wifiAt diag.Pos
	for _, l := range c.sorted() {
		if l.faulty || l.master != nil && l.master.faulty || l.kind == wifi && len(l.accessPoints) == 0 {
			continue
		}
		d.Generate(filePrefix+l.id+".network", l.networkFile(), l.at)
		switch {
		case l.virtual():
			d.Generate(filePrefix+l.id+".netdev", l.netdevFile(), l.at)
		case l.setName != "" || l.wakeOnLAN:
			d.Generate(filePrefix+l.id+".link", l.linkFile(), l.at)
		}
		if l.kind == wifi {
			d.Generate("/etc/wpa_supplicant/wpa_supplicant-"+l.name()+".conf", l.supplicantConfig(), l.at).Hide(true)
			d.Plan.Units, wifiAt = append(d.Plan.Units, "wpa_supplicant@"+l.name()+".service"), l.at
		}
	}
	if wifiAt.File != "" {
		d.NeedPackage("wpasupplicant", wifiAt, "Wi-Fi")
	}
}

// relate tells each link how the others use it.
func (c *Config) relate(d *draft.Draft) {
	for _, l := range c.sorted() {
		if fault := l.fault(); fault != "" && !l.faulty {
			d.Errorf(l.at, "interface %s %s", l.id, fault)
			l.faulty = true
		}
		for _, id := range l.members {
			if member := c.imply(id, l); member != l && (member.master == nil || member.master == l) {
				member.master = l
				continue
			}
			d.Errorf(l.at, "interface %s cannot join %s; an interface joins one bond or bridge, and not itself", id, l.id)
			l.faulty = true
		}
		if l.kind == vlan && !l.faulty {
			parent := c.imply(l.parent, l)
			parent.vlans = append(parent.vlans, l.id)
		}
	}
}

// imply returns an interface that user names. If nothing else describes it, it is a wired one.
func (c *Config) imply(id string, user *link) *link {
	if c.links[id] == nil {
		// The parent of a VLAN keeps the DHCP that it would have had.
		c.define(id, ethernet, "", user.at).dhcp4 = user.kind == vlan
	}
	return c.links[id]
}

func (l *link) fault() string {
	switch {
	case (l.virtual() || l.kind == wifi) && !nameForm.MatchString(l.name()):
		return "needs a name of at most 15 characters, with no pattern"
	case l.kind == vlan && (l.parent == "" || l.parent == l.id || l.parameters["Id"] == ""):
		return "needs a VLAN id and the link that carries it"
	case l.kind == wifi && len(l.accessPoints) == 0 && l.origin == "":
		return "needs access-points"
	case l.primary != "" && !slices.Contains(l.members, l.primary):
		return "has a primary that is not among its interfaces"
	}
	return ""
}

func (l *link) name() string {
	if l.virtual() {
		return l.id
	}
	return cmp.Or(l.setName, l.match["Name"], l.id)
}

func (l *link) matchSection() unitfile.Options {
	if l.virtual() || len(l.match) == 0 {
		return unitfile.Options{"Name": l.id}
	}
	match := maps.Clone(l.match)
	if !nameForm.MatchString(match["Name"]) {
		// A pattern must not catch the interfaces of pods.
		match["Kind"] = "!*"
	}
	return match
}

func (l *link) linkFile() []byte {
	match := l.matchSection()
	match["OriginalName"], match["Name"] = match["Name"], ""
	options := unitfile.Options{"Name": l.setName, "AlternativeNamesPolicy": "database onboard slot path"}
	if l.wakeOnLAN {
		options["WakeOnLan"] = "magic"
	}
	return new(unitfile.File).Section("Match", match).Section("Link", options).Bytes()
}

func (l *link) netdevFile() []byte {
	device := unitfile.Options{
		"Name": l.id, "Kind": string(l.kind), "MTUBytes": l.device["MTUBytes"], "MACAddress": l.device["MACAddress"],
	}
	section := map[kind]string{bond: "Bond", bridge: "Bridge", vlan: "VLAN"}[l.kind]
	return new(unitfile.File).Section("NetDev", device).Section(section, l.parameters).Bytes()
}

func (l *link) networkFile() []byte {
	match := l.matchSection()
	if l.setName != "" && match["Name"] != "" {
		match["Name"] += " " + l.setName
	}
	f := new(unitfile.File).Section("Match", match).Section("Link", l.device).Section("Network", l.networkSection())
	for _, id := range l.vlans {
		f.Section("Network", unitfile.Options{"VLAN": id})
	}
	for _, address := range l.addresses {
		f.Section("Address", unitfile.Options{"Address": address.String()})
	}
	for _, route := range append([]unitfile.Options{{"Gateway": l.gateway4}, {"Gateway": l.gateway6}}, l.routes...) {
		f.Section("Route", l.completeRoute(route))
	}
	for _, rule := range l.rules {
		f.Section("RoutingPolicyRule", rule)
	}
	if l.dhcp4 {
		options := unitfile.Options{"ClientIdentifier": "mac", "UseDomains": "yes", "UseMTU": "yes", "RouteMetric": "100"}
		if l.kind == wifi {
			options["RouteMetric"] = "600"
		}
		if l.device["MTUBytes"] != "" {
			options["UseMTU"] = "no"
		}
		maps.Copy(options, l.dhcp4Options)
		f.Section("DHCPv4", options)
	}
	// With IPv6, routes and the MTU come from router advertisements.
	o := l.dhcp6Options
	f.Section("DHCPv6", unitfile.Options{
		"UseDNS": o["UseDNS"], "UseNTP": o["UseNTP"], "UseDomains": o["UseDomains"],
		"UseHostname": o["UseHostname"], "SendHostname": o["SendHostname"], "Hostname": o["Hostname"],
	})
	f.Section("IPv6AcceptRA", unitfile.Options{
		"UseDNS": o["UseDNS"], "UseDomains": o["UseDomains"], "UseMTU": o["UseMTU"],
		"UseGateway": o["UseRoutes"], "RouteMetric": o["RouteMetric"],
	})
	return f.Bytes()
}

func (l *link) networkSection() unitfile.Options {
	o := unitfile.Options{
		"DNS": joinDistinct(l.dns), "Domains": joinDistinct(l.search), "NTP": joinDistinct(l.ntp),
	}
	switch {
	case l.dhcp4 && l.dhcp6:
		o["DHCP"] = "yes"
	case l.dhcp4:
		o["DHCP"] = "ipv4"
	case l.dhcp6:
		o["DHCP"] = "ipv6"
	}
	if l.virtual() && !l.dhcp4 {
		o["ConfigureWithoutCarrier"] = "yes"
	}
	if master := l.master; master != nil {
		o[map[kind]string{bond: "Bond", bridge: "Bridge"}[master.kind]] = master.id
		o["LinkLocalAddressing"] = "no"
		if master.primary == l.id {
			o["PrimarySlave"] = "yes"
		}
	}
	maps.Copy(o, l.network)
	return o
}

// completeRoute marks a gateway outside a static link's networks as on the link, as hosters who
// give out one address need. Without that the kernel refuses the route.
func (l *link) completeRoute(route unitfile.Options) unitfile.Options {
	route = maps.Clone(route)
	gateway, err := netip.ParseAddr(route["Gateway"])
	switch {
	case err != nil:
	case gateway.IsUnspecified():
		delete(route, "Gateway")
	case l.reaches(route["Gateway"]):
	case gateway.Is4() && !l.dhcp4, gateway.Is6() && gateway.IsGlobalUnicast() && !l.dhcp6:
		route["GatewayOnLink"] = cmp.Or(route["GatewayOnLink"], "yes")
	}
	return route
}

func joinDistinct(items []string) string { return strings.Join(value.Distinct(items), " ") }
