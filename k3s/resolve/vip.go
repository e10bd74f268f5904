package resolve

import (
	"net/netip"
	"net/url"
	"slices"

	"kiln/k3s"
	"kiln/k3s/flags"
)

// addVIP returns the virtual IP of the last layer that gives one, and puts it into a server's certificate.
func (r *resolver) addVIP(layers []k3s.Layer) k3s.Value {
	for i, l := range slices.Backward(layers) {
		if l.VIP.Text == "" {
			continue
		}
		if r.role == k3s.Server {
			flag, _ := flags.Lookup("tls-san")
			r.requests = append(r.requests, request{Use: flags.Use{Flag: flag, Value: l.VIP.Text, At: l.VIP.At}, layer: i + 1})
		}
		return l.VIP
	}
	return k3s.Value{}
}

// setVIP gives the virtual IP to a node that serves the API, and reports the settings with which it cannot
// work. Other nodes take the key with no warning, so that all can share one config.
func (r *resolver) setVIP(c *k3s.Config, vip k3s.Value) {
	address, err := netip.ParseAddr(vip.Text)
	if err != nil { // there is none
		return
	}
	isVIP := func(text string) bool {
		other, _ := netip.ParseAddr(text)
		return other.Unmap() == address
	}
	for _, name := range []string{"node-ip", "node-external-ip", "advertise-address"} {
		if slices.ContainsFunc(c.Values(name), isVIP) {
			r.found.Errorf(c.Settings[name].Pos, "%s is the vip of %s, which moves between servers; "+
				"give this node an address of its own", name, vip.At)
		}
	}
	if !c.ServesAPI() {
		return
	}
	c.VIP = address
	for _, name := range []string{"cluster-cidr", "service-cidr"} {
		for _, text := range c.Ranges(name) {
			if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Contains(address) {
				r.found.Errorf(vip.At, "vip lies in %s %s; take an unused address of the servers' subnet", name, prefix)
			}
		}
	}
	if !slices.ContainsFunc(c.Values("tls-san"), isVIP) {
		r.found.Errorf(c.Settings["tls-san"].Pos, "this takes the vip of %s out of the certificate; write tls-san+", vip.At)
	}
	if bound, err := netip.ParseAddr(c.Value("bind-address")); err == nil && !bound.IsUnspecified() {
		r.found.Errorf(c.Settings["bind-address"].Pos, "bind-address keeps the API from answering at the vip of %s; "+
			"remove one of them", vip.At)
	}
	if join, err := url.Parse(c.JoinURL()); err == nil && c.Bool("disable-etcd") && isVIP(join.Hostname()) {
		r.found.Errorf(c.Settings["server"].Pos, "with disable-etcd k3s needs its server at every start, and after "+
			"a power cut none would hold the vip; join through the address of a server that runs etcd")
	}
}
