package k3skeys_test

import (
	"slices"
	"strings"
	"testing"

	"kiln/overlay/config"
	"kiln/overlay/config/plan"
)

func translateVIP(first, second string) *plan.Plan {
	return config.Translate([]plan.Source{{Name: "a", Data: []byte(first)}, {Name: "b", Data: []byte(second)}}, nil)
}

func TestVIPIsInTheCertificate(t *testing.T) {
	for _, c := range []struct {
		first, second, vip string
		names              []string
	}{
		{"vip: 192.0.2.10", "", "192.0.2.10", []string{"192.0.2.10"}},
		{"\ufeffVIP: ' 2001:DB8:0::A '\r\n", "vip:", "2001:db8::a", []string{"2001:db8::a"}},
		{"vip: 192.0.2.10", "vip: ::ffff:192.0.2.20", "192.0.2.20", []string{"192.0.2.20"}},
		{"vip: 192.0.2.10", "k3s: {config: {tls-san: api.example}}", "192.0.2.10", []string{"192.0.2.10", "api.example"}},
		{"vip: 192.0.2.10\nk3s: {args: [--tls-san=192.0.2.10]}", "", "192.0.2.10", []string{"192.0.2.10"}},
		{"vip: 192.0.2.10", "k3s: {server_url: 'https://192.0.2.10:6443', token: f00d}", "invalid IP", nil},
	} {
		p := translateVIP(c.first, c.second)
		names := p.K3s.Values("tls-san")
		if p.K3s.VIP.String() != c.vip || !slices.Equal(names, c.names) || len(p.Diagnostics) > 0 {
			t.Errorf("%q and %q give %s, a certificate for %q, and %q", c.first, c.second, p.K3s.VIP, names, p.Diagnostics)
		}
	}
}

func TestVIPFaults(t *testing.T) {
	const vip = "vip: 192.0.2.10"
	for _, c := range []struct{ first, second, at, want string }{
		{"vip: 192.0.2.10/24", "", "a:1", "no prefix length; write 192.0.2.10"},
		{"vip: api.example", "", "a:1", "must be an IP address"},
		{"vip: https://me:hunter2@192.0.2.10:6443", "", "a:1", "must be an IP address"},
		{"vip: {address: 192.0.2.10}", "", "a:1", "vip"},
		{"vip: 127.0.0.1", "", "a:1", "unused address"},
		{"vip: fe80::1", "", "a:1", "unused address"},
		{"vip: 10.43.0.9", "", "a:1", "lies in service-cidr"},
		{vip, "k3s: {config: {node-ip: 192.0.2.10}}", "b:1", "node-ip is the vip of a:1"},
		{vip, "k3s: {server_url: 'https://s:6443', token: f00d, args: [--node-ip=192.0.2.10]}", "b:1", "node-ip is the vip"},
		{vip, "k3s: {config: {bind-address: 192.0.2.11}}", "b:1", "keeps the API from answering"},
		{
			vip, "write_files: [{path: /etc/rancher/k3s/config.yaml.d/zz.yaml, content: 'tls-san: [x]'}]",
			"b:1", "out of the certificate",
		},
		{
			vip, "k3s: {role: server, token: f00d, server_url: 'https://192.0.2.10:6443', args: [--disable-etcd]}",
			"b:1", "a server that runs etcd",
		},
	} {
		p := translateVIP(c.first, c.second)
		text := p.Diagnostics.String()
		found := slices.ContainsFunc(strings.Split(text, "\n"), func(line string) bool {
			return strings.HasPrefix(line, "error: "+c.at) && strings.Contains(line, c.want)
		})
		if !found || !p.K3sWaits() || strings.Contains(text, "hunter2") {
			t.Errorf("%q and %q: k3s waits: %t; want %q at %s in:\n%s", c.first, c.second, p.K3sWaits(), c.want, c.at, text)
		}
	}
}
