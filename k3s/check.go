package k3s

import (
	"net/netip"
	"slices"

	"kiln/internal/diag"
	"kiln/k3s/flags"
)

// check reports the values and combinations that k3s refuses or that do not do what they seem to.
// Minor is the version of Kubernetes, or 0.
func (m *model) check(c *Config, roleAt diag.Pos, minor int) {
	taints := map[string]diag.Pos{}
	for _, u := range m.live {
		u.Check(m.found)
		switch u.Flag.Name {
		case "disable":
			if slices.Contains(u.Flag.Split(u.Value), "") {
				m.found.Errorf(u.At, emptyDisable)
			}
		case "node-taint":
			if at, ok := taints[u.Identity()]; ok {
				m.found.Warnf(u.At, "%s gives a taint of the same key and effect, and a node with both cannot register; keep one", at)
			}
			taints[u.Identity()] = u.At
		case "config":
			m.found.Warnf(u.At, "config has no effect inside a config file; remove it")
		}
	}
	m.checkJoin(c, roleAt)
	m.checkKubernetesArgs(c, minor)
	if m.role == Server {
		m.checkDatastore(c)
		m.checkRanges(c)
		m.checkFamilies(c)
	}
}

func (m *model) checkJoin(c *Config, roleAt diag.Pos) {
	joins := c.Value("server") != ""
	switch {
	case m.role == Agent && !joins:
		m.found.Errorf(roleAt, "an agent needs a server to join; set server_url, or k3s's key server, to https://HOST:6443")
	case joins && c.Value("token") == "" && c.Value("token-file") == "":
		m.found.Warnf(c.Settings["server"].Pos, "there is a server to join but no token, without which the first join fails; set token")
	}
	for _, name := range []string{"token", "agent-token", "vpn-auth"} {
		if c.Value(name) != "" && c.Value(name+"-file") != "" {
			m.found.Warnf(c.Settings[name].Pos, "%s has no effect, because %[1]s-file at %s wins; keep one of them", name, c.Settings[name+"-file"].Pos)
		}
	}
}

func (m *model) checkDatastore(c *Config) {
	joins, external := c.Value("server") != "", c.Value("datastore-endpoint") != ""
	for _, rule := range []struct {
		broken   bool
		severity diag.Severity
		name     string
		message  string
	}{
		{c.Bool("disable-etcd") && !joins, diag.Error, "disable-etcd", "needs a server that runs etcd; set server too"},
		{c.Bool("disable-etcd") && external, diag.Error, "disable-etcd", "cannot go with datastore-endpoint; remove one"},
		{c.Bool("disable-apiserver") && external, diag.Error, "disable-apiserver", "cannot go with datastore-endpoint; remove one"},
		{c.Bool("cluster-reset") && joins, diag.Error, "cluster-reset", "cannot go with server; remove one"},
		{
			c.Value("cluster-reset-restore-path") != "" && !c.Bool("cluster-reset"), diag.Error,
			"cluster-reset-restore-path", "needs cluster-reset; remove it, and restore once by hand",
		},
		{c.Bool("cluster-init") && external, diag.Warning, "cluster-init", "has no effect beside datastore-endpoint; remove one"},
		{
			c.Bool("cluster-init") && joins && !external, diag.Warning,
			"cluster-init", "has no effect beside a server URL: this node joins that server; on the first server, remove the URL",
		},
	} {
		if rule.broken {
			*m.found = append(*m.found, diag.Diagnostic{Severity: rule.severity, Pos: c.Settings[rule.name].Pos, Message: rule.name + " " + rule.message})
		}
	}
}

func (m *model) checkRanges(c *Config) {
	pods, services := m.ranges(c, "cluster-cidr"), m.ranges(c, "service-cidr")
	at := c.Settings["service-cidr"].Pos
	if at.File == "" {
		at = c.Settings["cluster-cidr"].Pos
	}
	for _, pod := range pods {
		if slices.ContainsFunc(services, pod.Overlaps) {
			m.found.Warnf(at, "cluster-cidr %s overlaps service-cidr, so pods and services can get one address; move one range", pod)
		}
	}
	for _, item := range c.Values("cluster-dns") {
		ip, err := netip.ParseAddr(item)
		inside := slices.ContainsFunc(services, func(p netip.Prefix) bool { return p.Contains(ip) })
		if err == nil && !inside && !slices.Contains(c.Disabled, "coredns") {
			m.found.Warnf(c.Settings["cluster-dns"].Pos, "cluster-dns %s lies outside service-cidr, so CoreDNS cannot get that address; choose one inside", ip)
		}
	}
}

// ranges returns a setting's valid ranges, and refuses two of one IP family.
func (m *model) ranges(c *Config, name string) []netip.Prefix {
	var ranges []netip.Prefix
	for _, item := range rangesOf(c, name) {
		p, err := netip.ParsePrefix(item)
		if err != nil {
			continue
		}
		if i := slices.IndexFunc(ranges, func(q netip.Prefix) bool { return q.Addr().Is4() == p.Addr().Is4() }); i >= 0 {
			m.found.Errorf(c.Settings[name].Pos, "%s takes one range for each IP family, but gets %s from %s and then %s; keep one",
				name, ranges[i], c.Settings[name].Sources[0].Pos, p)
			continue
		}
		ranges = append(ranges, p)
	}
	return ranges
}

func (m *model) warnUnknownComponents(known []string) {
	if m.product != flags.K3s {
		return
	}
	for _, u := range m.live {
		if u.Flag.Name != "disable" || u.At == imagePos {
			continue
		}
		for _, name := range u.Flag.Split(u.Value) {
			if name != "" && !slices.Contains(known, name) {
				m.found.Warnf(u.At, "%s", unknownComponent(name, known))
			}
		}
	}
}
