package datasource

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/bits"
	"net/netip"
	"strings"
)

// networkData is OpenStack's network_data.json.
type networkData struct {
	Links []struct {
		ID, Type, Name string
		MTU            int
		MAC            string      `json:"ethernet_mac_address"`
		BondLinks      []string    `json:"bond_links"`
		BondMode       string      `json:"bond_mode"`
		BondHash       string      `json:"bond_xmit_hash_policy"`
		BondMonitor    json.Number `json:"bond_miimon"`
		VLANLink       string      `json:"vlan_link"`
		VLANID         int         `json:"vlan_id"`
		VLANMAC        string      `json:"vlan_mac_address"`
	}
	Networks []struct {
		Link, Type, Netmask, Gateway string
		Address                      string `json:"ip_address"`
		Routes                       []struct{ Network, Netmask, Gateway string }
		Services                     dnsServices
		DNS                          []string `json:"dns_nameservers"`
	}
	Services dnsServices
}

type dnsServices []struct{ Type, Address string }

func (services dnsServices) addresses() []string {
	var addresses []string
	for _, s := range services {
		if s.Type == "dns" {
			addresses = append(addresses, s.Address)
		}
	}
	return addresses
}

// The parts of cloud-init's network-config, version 1.
type (
	v1Entry struct {
		Type     string            `json:"type"`
		Name     string            `json:"name,omitempty"`
		MAC      string            `json:"mac_address,omitempty"`
		MTU      int               `json:"mtu,omitempty"`
		Members  []string          `json:"bond_interfaces,omitempty"`
		Params   map[string]string `json:"params,omitempty"`
		VLANLink string            `json:"vlan_link,omitempty"`
		VLANID   int               `json:"vlan_id,omitempty"`
		Subnets  []v1Subnet        `json:"subnets,omitempty"`
		Servers  []string          `json:"address,omitempty"`
	}
	v1Subnet struct {
		Type    string    `json:"type"`
		Address string    `json:"address,omitempty"`
		Gateway string    `json:"gateway,omitempty"`
		DNS     []string  `json:"dns_nameservers,omitempty"`
		Routes  []v1Route `json:"routes,omitempty"`
	}
	v1Route struct {
		Network string `json:"network"`
		Gateway string `json:"gateway,omitempty"`
	}
)

// linkNames gives each link a name that the kernel takes, which OpenStack's ids need not be.
func (n networkData) linkNames() map[string]string {
	names, counts := map[string]string{}, map[string]int{}
	for _, link := range n.Links {
		kind := "eth"
		if link.Type == "bond" || link.Type == "vlan" {
			kind = link.Type
		}
		names[link.ID] = cmp.Or(link.Name, fmt.Sprint(kind, counts[kind]))
		counts[kind]++
	}
	return names
}

func (n networkData) version1() []byte {
	names := n.linkNames()
	var entries []v1Entry
	for _, link := range n.Links {
		e := v1Entry{Type: "physical", Name: names[link.ID], MAC: link.MAC, MTU: link.MTU, Subnets: n.subnets(link.ID)}
		switch link.Type {
		case "bond":
			e.Type = link.Type
			e.Params = map[string]string{
				"bond-mode": link.BondMode, "bond-xmit-hash-policy": link.BondHash, "bond-miimon": link.BondMonitor.String(),
			}
			maps.DeleteFunc(e.Params, func(_, value string) bool { return value == "" })
			for _, member := range link.BondLinks {
				e.Members = append(e.Members, names[member])
			}
		case "vlan":
			e.Type, e.MAC, e.VLANLink, e.VLANID = link.Type, link.VLANMAC, names[link.VLANLink], link.VLANID
		}
		entries = append(entries, e)
	}
	if servers := n.Services.addresses(); len(servers) > 0 {
		entries = append(entries, v1Entry{Type: "nameserver", Servers: servers})
	}
	return encode(struct {
		Version int       `json:"version"`
		Config  []v1Entry `json:"config"`
	}{1, entries})
}

var subnetTypes = map[string]string{"ipv4": "static", "ipv6": "static6", "ipv4_dhcp": "dhcp4", "ipv6_dhcp": "dhcp6"}

func (n networkData) subnets(link string) []v1Subnet {
	var subnets []v1Subnet
	for _, network := range n.Networks {
		if network.Link != link {
			continue
		}
		s := v1Subnet{
			Type: cmp.Or(subnetTypes[network.Type], network.Type), DNS: append(network.Services.addresses(), network.DNS...),
		}
		if strings.HasPrefix(s.Type, "static") {
			s.Address, s.Gateway = withPrefix(network.Address, network.Netmask), network.Gateway
			for _, route := range network.Routes {
				s.Routes = append(s.Routes, v1Route{withPrefix(route.Network, route.Netmask), route.Gateway})
			}
		}
		subnets = append(subnets, s)
	}
	return subnets
}

// withPrefix writes an address and a mask of either family as address/length.
func withPrefix(address, netmask string) string {
	if netmask == "" || strings.Contains(address, "/") {
		return address
	}
	mask, err := netip.ParseAddr(netmask)
	if err != nil {
		return address + "/" + netmask
	}
	length := 0
	for _, b := range mask.AsSlice() {
		length += bits.OnesCount8(b)
	}
	return fmt.Sprintf("%s/%d", address, length)
}
