// Package network turns netplan, cloud-init's network-config and connman's files into files for
// systemd-networkd and wpa_supplicant.
package network

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"kiln/internal/diag"
	"kiln/overlay/config/unitfile"
	"kiln/overlay/config/value"
)

// Config is the network that the sources describe. The zero value describes nothing, which leaves
// every wired interface to DHCP.
type Config struct {
	// DNS and Search belong to no one interface.
	DNS, Search []string
	links       map[string]*link
}

type kind string

// The virtual kinds are named as networkd names them.
const (
	ethernet kind = "ethernet"
	wifi     kind = "wifi"
	bond     kind = "bond"
	bridge   kind = "bridge"
	vlan     kind = "vlan"
)

// link is one interface. Options hold networkd's own names.
type link struct {
	id   string
	kind kind
	at   diag.Pos
	// origin is empty for netplan, whose definitions merge by key. Others are replaced whole.
	origin string
	// faulty links are left to DHCP, which may still let the owner in.
	faulty bool
	// master is the bond or bridge that it has joined, and vlans are those that it carries.
	master *link
	vlans  []string

	match                        unitfile.Options
	setName                      string
	wakeOnLAN                    bool
	dhcp4, dhcp6                 bool
	addresses                    []netip.Prefix
	gateway4, gateway6           string
	dns, search, ntp             []string
	routes, rules                []unitfile.Options
	device, network              unitfile.Options
	dhcp4Options, dhcp6Options   unitfile.Options
	parameters                   unitfile.Options
	members                      []string
	primary, parent, countryCode string
	accessPoints                 []accessPoint
}

// define returns the link to fill in for a definition.
func (c *Config) define(id string, k kind, origin string, at diag.Pos) *link {
	if l := c.links[id]; l != nil && l.kind == k && l.origin == "" && origin == "" {
		return l
	}
	if c.links == nil {
		c.links = map[string]*link{}
	}
	c.links[id] = &link{
		id: id, kind: k, origin: origin, at: at,
		match: unitfile.Options{}, device: unitfile.Options{}, network: unitfile.Options{},
		dhcp4Options: unitfile.Options{}, dhcp6Options: unitfile.Options{}, parameters: unitfile.Options{},
	}
	return c.links[id]
}

func (c *Config) sorted() []*link {
	return slices.SortedFunc(maps.Values(c.links), func(a, b *link) int { return cmp.Compare(a.id, b.id) })
}

func (l *link) virtual() bool { return l.kind != ethernet && l.kind != wifi }

// Read takes a network-config of version 1 or 2, with or without `network:` around it.
func (c *Config) Read(v value.Value) {
	if v.Get("network").Node != nil {
		v.Read(value.Keys{"network": c.Read})
		return
	}
	config := v.Get("config")
	if config.IsScalar() {
		// "disabled" tells cloud-init to leave the network alone, which is what no config does here.
		v.Read(value.Keys{"config": func(v value.Value) { v.OneOf("disabled") }, "version": value.Skip})
		return
	}
	var version string
	if !v.Clean(func() { version = v.Get("version").OneOf("1", "2") }) {
		return
	}
	if version == "1" || version == "" && config.IsList() {
		c.readVersion1(v)
	} else {
		c.readNetplan(v)
	}
}
