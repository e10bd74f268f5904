package system

import (
	"strings"

	"kiln/overlay/config/draft"
	"kiln/overlay/config/network"
	"kiln/overlay/config/value"
)

func fallbackDNS(v value.Value) string {
	address := network.Address(v)
	if strings.HasPrefix(address, "127.") || address == "::1" {
		v.Warnf("is left out: %s is the node itself, which pods cannot reach by that address; "+
			"name a server on the network", address)
		return ""
	}
	return address
}

func (r *Reader) readResolvConf(v value.Value) {
	search := draft.Into(r.Draft, &r.search, network.Domains)
	v.Read(value.Keys{
		"nameservers": draft.Into(r.Draft, &r.dns, network.Addresses), "searchdomains": search, "domain": search,
	})
}

func (r *Reader) finishNetwork() {
	for _, item := range r.wifi.Items {
		r.Network.AddWifi(item)
	}
	r.Network.Render(r.Draft)
	r.dns.Items = value.Distinct(r.dns.Items, r.Network.DNS)
	r.search.Items = value.Distinct(r.search.Items, r.Network.Search)
	r.generateSection("/etc/systemd/resolved.conf.d/50-kiln.conf", "Resolve", map[string]draft.List[string]{
		"DNS": r.dns, "Domains": r.search, "FallbackDNS": r.fallbackDNS,
	})
}
