package network

import (
	"cmp"
	"encoding/hex"
	"maps"
	"net"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"kiln/overlay/config/value"
)

// ParseKeyFile reads connman's kind of INI file as a map of sections.
func ParseKeyFile(text string) *yaml.Node {
	root := &yaml.Node{Kind: yaml.MappingNode, Line: 1}
	section, number := root, 0
	scalar := func(s string) *yaml.Node {
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: strings.TrimSpace(s), Line: number}
	}
	for line := range strings.Lines(text) {
		number++
		switch line = strings.TrimSpace(line); {
		case line == "" || line[0] == '#' || line[0] == ';':
		case line[0] == '[':
			section = &yaml.Node{Kind: yaml.MappingNode, Line: number}
			root.Content = append(root.Content, scalar(strings.Trim(line, "[]")), section)
		default:
			key, text, found := strings.Cut(line, "=")
			if !found {
				// The line is not quoted, as it may be a passphrase that lost its equals sign.
				key = "(a line without =)"
			}
			section.Content = append(section.Content, scalar(key), scalar(text))
		}
	}
	return root
}

var (
	// savedService is the name of a section that connman wrote itself.
	savedService  = regexp.MustCompile(`^(ethernet|wifi)_([0-9a-f]{12})_`)
	interfaceName = regexp.MustCompile(`^(eth\d+|wlan\d+|en[ops]\d\w*)$`)
)

// ReadConnman carries over the services of the connman file at path, in place of any that an earlier
// file of that path gave.
func (c *Config) ReadConnman(path string, file value.Value) {
	maps.DeleteFunc(c.links, func(_ string, l *link) bool { return l.origin == path })
	for _, section := range file.Entries() {
		switch {
		case strings.HasPrefix(section.Key, "service_") || savedService.MatchString(section.Key):
			c.readService(path, section)
		case !strings.EqualFold(section.Key, "global"):
			section.Warnf("is not a connman service and is ignored; a service's section is named like [service_eth0]")
		}
	}
}

// serviceLink finds the interface that a service is for. connman takes the first of its type unless
// it is given a name or a MAC address.
func (c *Config) serviceLink(path string, v value.Value) *link {
	k, name := kind(v.Get("Type").OneOf("ethernet", "wifi")), linkName(v.Get("DeviceName"))
	address, hint := mac(v.Get("MAC")), strings.TrimPrefix(v.Key, "service_")
	if m := savedService.FindStringSubmatch(v.Key); m != nil {
		raw, _ := hex.DecodeString(m[2])
		k, address = kind(m[1]), net.HardwareAddr(raw).String()
	}
	if k = cmp.Or(k, ethernet); name == "" && interfaceName.MatchString(hint) {
		name = hint
	}
	switch {
	case k == wifi:
		name, address = cmp.Or(name, defaultWifi), ""
	case name == "" && address != "":
		name = strings.ReplaceAll(address, ":", "")
	}
	name = cmp.Or(name, "eth0")
	l := c.links[name]
	if l != nil && l.origin == path && k == wifi {
		return l
	}
	if l != nil && l.origin == path {
		v.Warnf("replaces the service for %s on line %d; give each a MAC or a DeviceName", name, l.at.Line)
	}
	l = c.define(name, k, path, v.At)
	l.dhcp4 = true
	if address != "" {
		l.match["PermanentMACAddress"] = address
	}
	return l
}

func (c *Config) readService(path string, v value.Value) {
	var l *link
	clean := v.Clean(func() {
		l = c.serviceLink(path, v)
		keys := value.Keys{
			"Nameservers":   value.Into(&l.dns, listed(Addresses)),
			"Timeservers":   value.Into(&l.ntp, listed(Hosts)),
			"SearchDomains": func(v value.Value) { l.search = append(l.search, listed(Domains)(v)...) },
			"mDNS":          set(l.network, "MulticastDNS", yesNo),
		}
		keys["Domain"] = keys["SearchDomains"]
		// These are read elsewhere, or are connman's own bookkeeping.
		for _, name := range strings.Fields(`Type MAC DeviceName Name SSID Passphrase Hidden Security IPv4 IPv6
			AutoConnect Favorite Modified Frequency IPv4.DHCP.LastAddress IPv6.DHCP.DUID IPv6.privacy`) {
			keys[name] = value.Skip
		}
		for _, name := range []string{"method", "local_address", "netmask_prefixlen", "gateway"} {
			keys["IPv4."+name], keys["IPv6."+name] = value.Skip, value.Skip
		}
		v.Read(keys)
		l.readFamily(v, "IPv4")
		l.readFamily(v, "IPv6")
		if l.kind == wifi {
			l.addAccessPoint(v, connmanAccessPoint(v))
		}
	})
	l.faulty = l.faulty || !clean
}

// listed lets read take the semicolons that connman puts between items in its own files.
func listed(read func(value.Value) []string) func(value.Value) []string {
	return func(v value.Value) []string { return read(v.WithText(strings.ReplaceAll(v.Text(), ";", ","))) }
}

// readFamily reads `IPv4=address/netmask/gateway`, or the same in the keys that connman saves.
func (l *link) readFamily(service value.Value, family string) {
	v := service.Get(family)
	if v.IsEmpty() {
		v = service.Get(family + ".method")
		if address := service.Get(family + ".local_address"); !address.IsEmpty() && v.Word() != "dhcp" {
			length, gateway := service.Get(family+".netmask_prefixlen"), service.Get(family+".gateway")
			v = address.WithText(address.Word() + "/" + length.Word() + "/" + gateway.Word())
		}
	}
	word := strings.ToLower(v.Word())
	if word == "" || word == "dhcp" || word == "auto" || word == "on" {
		return
	}
	gateway := &l.gateway4
	if family == "IPv4" {
		l.dhcp4 = false
	} else {
		gateway, l.network["IPv6AcceptRA"] = &l.gateway6, "no"
	}
	if word == "off" {
		if family == "IPv6" {
			l.network["LinkLocalAddressing"] = "no"
		}
		return
	}
	parts := append(strings.SplitN(word, "/", 3), "", "")
	l.addresses = append(l.addresses, prefix(v.WithText(parts[0]+"/"+parts[1])))
	*gateway = Address(v.WithText(parts[2]))
}

func connmanAccessPoint(v value.Value) accessPoint {
	ap := accessPoint{ssid: v.Get("Name").Text(), password: v.Get("Passphrase").Text(), hidden: v.Get("Hidden").Bool()}
	if raw, err := hex.DecodeString(v.Get("SSID").Word()); err == nil && len(raw) > 0 {
		ap.ssid = string(raw)
	}
	v.Get("Security").OneOf("psk", "none")
	return ap
}
