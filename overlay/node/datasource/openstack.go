package datasource

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/bits"
	"net/netip"
	"slices"
	"strings"
)

// openStackDir has the same layout on a config drive and in the metadata service.
const openStackDir = "openstack/latest/"

func isOpenStack(dmi func(string) string) bool {
	names := []string{"OpenStack Nova", "OpenStack Compute"}
	return slices.Contains(names, dmi("product_name")) ||
		slices.Contains(append(names, "OpenTelekomCloud", "SAP CCloud VM", "HUAWEICLOUD"), dmi("chassis_asset_tag"))
}

type openStackMeta struct {
	UUID     string            `json:"uuid"`
	Hostname string            `json:"hostname"`
	Zone     string            `json:"availability_zone"`
	Keys     map[string]string `json:"public_keys"`
	// Interfaces points to an ifupdown file.
	Interfaces map[string]string `json:"network_config"`
	Files      []struct{}        `json:"files"`
}

func readOpenStack(get getter) (files, openStackMeta, error) {
	var meta openStackMeta
	var all object
	if err := get.decode(openStackDir+"meta_data.json", &meta, &all); err != nil {
		return files{}, meta, err
	}
	m := metaData{InstanceID: meta.UUID, Hostname: meta.Hostname}
	for _, name := range slices.Sorted(maps.Keys(meta.Keys)) {
		m.Keys = append(m.Keys, lines(meta.Keys[name])...)
	}
	user, userErr := get.optional(openStackDir + "user_data")
	vendor, vendorErr := get.optional(openStackDir + "vendor_data.json")
	vendor2, vendor2Err := get.optional(openStackDir + "vendor_data2.json")
	// It is new at each request, and the kept copy would be written each time.
	delete(all, "random_seed")
	return files{
		meta: m.bytes(), vendor: vendorConfig(vendor), vendor2: vendorConfig(vendor2), user: user,
		instance: newInstanceData("openstack", "", meta.Zone, all),
	}, meta, cmp.Or(userErr, vendorErr, vendor2Err)
}

// vendorConfig returns the part of vendor_data.json that is meant for cloud-init: a string or a list of
// them, alone or under that key.
func vendorConfig(data []byte) []byte {
	var wrapped struct {
		Config json.RawMessage `json:"cloud-init"`
	}
	if json.Unmarshal(data, &wrapped) == nil {
		data = wrapped.Config
	}
	var parts []string
	if json.Unmarshal(data, &parts) == nil && len(parts) > 0 {
		return append([]byte("#cloud-config-archive\n"), encode(parts)...)
	}
	var text string
	_ = json.Unmarshal(data, &text) // Anything else is not for cloud-init.
	return []byte(text)
}

// readConfigDrive also reads the network, which may have no DHCP where a drive is used.
func (l *loader) readConfigDrive(get getter) (files, error) {
	f, meta, err := readOpenStack(get)
	if err != nil {
		return files{}, err
	}
	f.instance.V1.Cloud, f.instance.V1.Platform = "configdrive", "configdrive"
	if len(meta.Files) > 0 {
		l.warn(errors.New("config-2: injected files are not written; put them under write_files"))
	}
	var network networkData
	var all object
	switch err := get.decode(openStackDir+"network_data.json", &network, &all); {
	case errors.Is(err, fs.ErrNotExist):
		if meta.Interfaces != nil {
			l.warn(errors.New("config-2: the network is given only as an ifupdown file, which is not read; in Proxmox, set citype to nocloud"))
		}
	case err != nil:
		return f, err
	case len(network.Links) > 0:
		f.network, f.instance.DS["network_json"] = network.version1(), all
	}
	return f, nil
}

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
			e.Params = map[string]string{"bond-mode": link.BondMode, "bond-xmit-hash-policy": link.BondHash, "bond-miimon": link.BondMonitor.String()}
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
		s := v1Subnet{Type: cmp.Or(subnetTypes[network.Type], network.Type), DNS: append(network.Services.addresses(), network.DNS...)}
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
