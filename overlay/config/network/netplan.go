package network

import (
	"kiln/overlay/config/unitfile"
	"kiln/overlay/config/value"
)

// readNetplan reads network-config version 2, which is netplan's format.
func (c *Config) readNetplan(v value.Value) {
	byHand := value.Unsupported("write its .netdev and .network files to /etc/systemd/network with write_files")
	keys := value.Keys{
		"version": value.Skip, "renderer": value.Skip,
		"ethernets": c.devices(ethernet), "wifis": c.devices(wifi),
		"bonds": c.devices(bond), "bridges": c.devices(bridge), "vlans": c.devices(vlan),
		"tunnels": byHand, "vrfs": byHand, "dummy-devices": byHand, "virtual-ethernets": byHand,
	}
	anyDevice := (&link{}).keys()
	v.ReadWithHint(keys, func(entry value.Value) string {
		if anyDevice.Find(entry.Key) != "" || entry.Get("addresses").Node != nil || entry.Get("dhcp4").Node != nil {
			return "; an interface's settings go under ethernets and its name, as in `ethernets: {eth0: {dhcp4: true}}`"
		}
		return keys.Suggest(entry)
	})
}

func (c *Config) devices(k kind) func(value.Value) {
	return func(v value.Value) {
		for _, entry := range v.Entries() {
			if entry.Key == "renderer" || entry.IsNull() {
				continue
			}
			if !idForm.MatchString(entry.Key) {
				entry.Errorf("is not an interface's name; put a pattern under match.name")
				continue
			}
			l := c.define(entry.Key, k, "", entry.At)
			l.faulty = !entry.Clean(func() { entry.Read(l.keys()) }) || l.faulty
		}
	}
}

func (l *link) keys() value.Keys {
	keys := value.Keys{
		"renderer":        value.Skip,
		"dhcp4":           value.Into(&l.dhcp4, value.Value.Bool),
		"dhcp6":           value.Into(&l.dhcp6, value.Value.Bool),
		"dhcp-identifier": set(l.dhcp4Options, "ClientIdentifier", choice("mac", "duid")),
		"dhcp4-overrides": func(v value.Value) { v.Read(dhcpKeys(l.dhcp4Options)) },
		"dhcp6-overrides": func(v value.Value) { v.Read(dhcpKeys(l.dhcp6Options)) },
		"addresses":       l.readAddresses,
		"gateway4":        value.Into(&l.gateway4, Address),
		"gateway6":        value.Into(&l.gateway6, Address),
		"nameservers":     l.readNameservers,
		"routes":          value.Into(&l.routes, routes),
		"routing-policy":  value.Into(&l.rules, rules),
		"mtu":             set(l.device, "MTUBytes", mtu),
		"macaddress":      set(l.device, "MACAddress", mac),
		"optional":        set(l.device, "RequiredForOnline", noYes),
		"accept-ra":       set(l.network, "IPv6AcceptRA", yesNo),
		"ipv6-privacy":    set(l.network, "IPv6PrivacyExtensions", yesNo),
		"ipv6-mtu":        set(l.network, "IPv6MTUBytes", mtu),
		"critical":        set(l.network, "KeepConfiguration", yesNo),
		"ignore-carrier":  set(l.network, "ConfigureWithoutCarrier", yesNo),
		"link-local":      l.readLinkLocal,
	}
	return keys.With(l.keysOfKind())
}

func (l *link) keysOfKind() value.Keys {
	switch l.kind {
	case vlan:
		return value.Keys{"id": set(l.parameters, "Id", vlanID), "link": value.Into(&l.parent, linkID)}
	case bond, bridge:
		return value.Keys{
			"interfaces": value.Into(&l.members, linkIDs),
			"parameters": func(v value.Value) { v.Read(l.parameterKeys()) },
		}
	}
	keys := value.Keys{
		"set-name":  value.Into(&l.setName, linkName),
		"wakeonlan": value.Into(&l.wakeOnLAN, value.Value.Bool),
		"match": func(v value.Value) {
			v.Read(value.Keys{
				"name":       set(l.match, "Name", glob),
				"macaddress": set(l.match, "PermanentMACAddress", mac),
				"driver":     set(l.match, "Driver", spaced(glob)),
			})
		},
	}
	if l.kind == wifi {
		keys["access-points"] = l.readAccessPoints
		keys["regulatory-domain"] = value.Into(&l.countryCode, country)
	}
	return keys
}

func (l *link) readAddresses(v value.Value) {
	l.addresses = nil
	for _, item := range v.Items() {
		if item.IsMap() {
			item.Warnf("has options, which are ignored")
			for _, entry := range item.Entries() {
				l.addresses = append(l.addresses, prefix(item.WithText(entry.Key)))
			}
			continue
		}
		for _, word := range item.Words() {
			l.addresses = append(l.addresses, prefix(word))
		}
	}
}

func (l *link) readNameservers(v value.Value) {
	if !v.IsMap() {
		l.dns = Addresses(v)
		return
	}
	v.Read(value.Keys{"addresses": value.Into(&l.dns, Addresses), "search": value.Into(&l.search, Domains)})
}

func (l *link) readLinkLocal(v value.Value) {
	families := value.Each(v.Words(), choice("ipv4", "ipv6"))
	switch families = value.Distinct(families); len(families) {
	case 0:
		l.network["LinkLocalAddressing"] = "no"
	case 1:
		l.network["LinkLocalAddressing"] = families[0]
	default:
		l.network["LinkLocalAddressing"] = "yes"
	}
}

func dhcpKeys(o unitfile.Options) value.Keys {
	return value.Keys{
		"use-dns": set(o, "UseDNS", yesNo), "use-ntp": set(o, "UseNTP", yesNo), "use-mtu": set(o, "UseMTU", yesNo),
		"use-hostname": set(o, "UseHostname", yesNo), "send-hostname": set(o, "SendHostname", yesNo),
		"use-routes": set(o, "UseRoutes", yesNo), "route-metric": set(o, "RouteMetric", count),
		"hostname": set(o, "Hostname", func(v value.Value) string { return v.Match(idForm, "a host name") }),
		"use-domains": set(o, "UseDomains", func(v value.Value) string {
			if _, ok := v.Truth(); ok {
				return yesNo(v)
			}
			return v.OneOf("route", "true", "false")
		}),
	}
}

func routes(v value.Value) []unitfile.Options {
	var list []unitfile.Options
	for _, item := range v.Items() {
		o := unitfile.Options{}
		if !item.Clean(func() { item.Read(routeKeys(o)) }) {
			continue
		}
		if o["Destination"] == "" && o["Gateway"] == "" {
			item.Errorf("needs `to` and `via`, as in `{to: default, via: 192.168.1.1}`")
		}
		list = append(list, o)
	}
	return list
}

func routeKeys(o unitfile.Options) value.Keys {
	return value.Keys{
		"to": set(o, "Destination", destination), "via": set(o, "Gateway", Address),
		"from":    set(o, "PreferredSource", Address),
		"on-link": set(o, "GatewayOnLink", yesNo), "metric": set(o, "Metric", count), "table": set(o, "Table", count),
		"mtu": set(o, "MTUBytes", mtu), "scope": set(o, "Scope", choice("global", "link", "host")),
		"type": set(o, "Type", routeType),
	}
}

func rules(v value.Value) []unitfile.Options {
	var list []unitfile.Options
	for _, item := range v.Items() {
		o := unitfile.Options{}
		item.Read(value.Keys{
			"from": set(o, "From", destination), "to": set(o, "To", destination), "table": set(o, "Table", count),
			"priority": set(o, "Priority", count), "mark": set(o, "FirewallMark", count),
			"type-of-service": set(o, "TypeOfService", number(0, 255)),
		})
		list = append(list, o)
	}
	return list
}

// parameterKeys reads the parameters of a bond or a bridge, by netplan's names and by the kernel's.
func (l *link) parameterKeys() value.Keys {
	o := l.parameters
	if l.kind == bridge {
		keys := value.Keys{
			"stp": set(o, "STP", yesNo), "priority": set(o, "Priority", number(0, 65535)),
			"ageing-time": set(o, "AgeingTimeSec", span("s")), "forward-delay": set(o, "ForwardDelaySec", span("s")),
			"hello-time": set(o, "HelloTimeSec", span("s")), "max-age": set(o, "MaxAgeSec", span("s")),
		}
		keys["aging-time"], keys["ageing"], keys["fd"] = keys["ageing-time"], keys["ageing-time"], keys["forward-delay"]
		keys["hello"], keys["bridgeprio"] = keys["hello-time"], keys["priority"]
		return keys
	}
	keys := value.Keys{
		"mode":                    set(o, "Mode", bondMode),
		"transmit-hash-policy":    set(o, "TransmitHashPolicy", hashPolicy),
		"lacp-rate":               set(o, "LACPTransmitRate", numbered("slow", "fast")),
		"ad-select":               set(o, "AdSelect", numbered("stable", "bandwidth", "count")),
		"fail-over-mac-policy":    set(o, "FailOverMACPolicy", numbered("none", "active", "follow")),
		"primary-reselect-policy": set(o, "PrimaryReselectPolicy", numbered("always", "better", "failure")),
		"arp-validate":            set(o, "ARPValidate", numbered("none", "active", "backup", "all")),
		"arp-all-targets":         set(o, "ARPAllTargets", numbered("any", "all")),
		"arp-ip-targets":          set(o, "ARPIPTargets", spaced(Address)),
		"arp-interval":            set(o, "ARPIntervalSec", span("ms")),
		"mii-monitor-interval":    set(o, "MIIMonitorSec", span("ms")),
		"up-delay":                set(o, "UpDelaySec", span("ms")),
		"down-delay":              set(o, "DownDelaySec", span("ms")),
		"learn-packet-interval":   set(o, "LearnPacketIntervalSec", span("s")),
		"min-links":               set(o, "MinLinks", count),
		"gratuitous-arp":          set(o, "GratuitousARP", number(0, 255)),
		"resend-igmp":             set(o, "ResendIGMP", number(0, 255)),
		"packets-per-member":      set(o, "PacketsPerSlave", number(0, 65535)),
		"all-members-active":      set(o, "AllSlavesActive", yesNo),
		"primary":                 value.Into(&l.primary, linkID),
	}
	for other, name := range map[string]string{
		"miimon": "mii-monitor-interval", "xmit-hash-policy": "transmit-hash-policy", "num-grat-arp": "gratuitous-arp",
		"fail-over-mac": "fail-over-mac-policy", "primary-reselect": "primary-reselect-policy",
		"packets-per-slave": "packets-per-member", "all-slaves-active": "all-members-active",
	} {
		keys[other] = keys[name]
	}
	return keys
}
