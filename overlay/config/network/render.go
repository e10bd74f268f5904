package network

import (
	"cmp"
	"io/fs"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/unitfile"
	"kiln/overlay/config/value"
)

// filePrefix sorts before the image's file that gives DHCP to every other interface.
const filePrefix = "/etc/systemd/network/10-kiln-"

// Output is what a node needs for a Config.
type Output struct {
	Files []plan.File
	Units []string
	// WifiAt is where Wi-Fi is asked for, or zero.
	WifiAt diag.Pos
}

func (o *Output) add(l *link, path string, mode fs.FileMode, content []byte) {
	o.Files = append(o.Files, plan.File{Path: path, Content: content, Mode: mode, Secret: mode == 0o600, At: l.at})
}

// relations says how other links use a link.
type relations struct {
	master *link
	vlans  []string
}

// Render checks the links against each other and writes their files. It is called once, after all is read.
func (c *Config) Render(report *value.Report) Output {
	used := c.relate(report)
	var out Output
	for _, l := range c.sorted() {
		uses := used[l.id]
		if l.faulty || uses.master != nil && uses.master.faulty || l.kind == wifi && len(l.accessPoints) == 0 {
			continue
		}
		out.add(l, filePrefix+l.id+".network", 0o644, l.networkFile(uses))
		switch {
		case l.virtual():
			out.add(l, filePrefix+l.id+".netdev", 0o644, l.netdevFile())
		case l.setName != "" || l.wakeOnLAN:
			out.add(l, filePrefix+l.id+".link", 0o644, l.linkFile())
		}
		if l.kind == wifi {
			out.add(l, "/etc/wpa_supplicant/wpa_supplicant-"+l.name()+".conf", 0o600, l.supplicantConfig())
			out.Units, out.WifiAt = append(out.Units, "wpa_supplicant@"+l.name()+".service"), l.at
		}
	}
	return out
}

func (c *Config) relate(report *value.Report) map[string]relations {
	used := map[string]relations{}
	for _, l := range c.sorted() {
		if fault := l.fault(); fault != "" && !l.faulty {
			report.Errorf(l.at, "interface %s %s", l.id, fault)
			l.faulty = true
		}
		for _, id := range l.members {
			uses := used[id]
			if uses.master != nil && uses.master != l || id == l.id {
				report.Errorf(l.at, "interface %s cannot join %s; an interface joins one bond or bridge, and not itself", id, l.id)
				l.faulty = true
				continue
			}
			c.imply(id, l)
			uses.master = l
			used[id] = uses
		}
		if l.kind == vlan && !l.faulty {
			c.imply(l.parent, l)
			uses := used[l.parent]
			uses.vlans = append(uses.vlans, l.id)
			used[l.parent] = uses
		}
	}
	return used
}

// imply defines a wired interface that user names and nothing else describes.
func (c *Config) imply(id string, user *link) {
	if c.links[id] == nil {
		// The parent of a VLAN keeps the DHCP that it would have had.
		c.define(id, ethernet, "", user.at).dhcp4 = user.kind == vlan
	}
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

func (l *link) networkFile(uses relations) []byte {
	match := l.matchSection()
	if l.setName != "" && match["Name"] != "" {
		match["Name"] += " " + l.setName
	}
	f := new(unitfile.File).Section("Match", match).Section("Link", l.device).Section("Network", l.networkSection(uses))
	for _, id := range uses.vlans {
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

func (l *link) networkSection(uses relations) unitfile.Options {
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
	if master := uses.master; master != nil {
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
