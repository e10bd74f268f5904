package file

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"kiln/cluster/secrets"
	"kiln/internal/diag"
	"kiln/k3s"
)

const (
	maxNodes = 5000
	// maxName is the longest host name that Linux takes, and the longest value of a label.
	maxName = 63
)

var (
	nameForm = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)
	hostForm = regexp.MustCompile(`^[\w.-]{0,252}[A-Za-z][\w-]{0,62}$`)
)

type checker struct {
	*Cluster
	faults diag.List
	// taken holds where each name, address and MAC was first given.
	taken map[string]diag.Pos
}

// check brings the values into one spelling, and finds the faults that the file alone shows.
func (c *Cluster) check() diag.List {
	k := checker{Cluster: c, taken: map[string]diag.Pos{}}
	k.checkName(&c.Name, c.places.At("name"), "the cluster")
	for i, owner := range c.Owners {
		if _, err := secrets.Owner(owner); err != nil {
			k.faults.Add(c.places.At("owners[%d]", i), err)
		}
	}
	k.claim("address", c.Network.Gateway.text(), c.places.At("network.gateway"))
	k.claim("address", c.VIP.text(), c.places.At("vip"))
	c.Network.Nameservers = slices.DeleteFunc(c.Network.Nameservers, func(a Address) bool { return !a.IsValid() })
	if len(c.Nodes) > maxNodes {
		k.faults.Errorf(c.places.At("nodes"), "there are more than the limit of %d nodes", maxNodes)
		return k.faults
	}
	for i, n := range c.Nodes {
		n.key = fmt.Sprintf("nodes[%d]", i)
		k.checkNode(n)
	}
	if len(k.faults) == 0 {
		k.checkServers()
	}
	return k.faults
}

func (k *checker) checkName(name *string, at diag.Pos, of string) {
	switch *name = strings.ToLower(strings.TrimSpace(*name)); {
	case *name == "":
		k.faults.Errorf(at, "%s needs a name; add `name:`", of)
	case len(*name) > maxName || !nameForm.MatchString(*name):
		k.faults.Errorf(at, "%.70q cannot be the name of %s; use up to %d letters, digits, hyphens and dots, "+
			"with a letter or digit at each end", *name, of, maxName)
	}
}

// claim refuses a value that is given twice.
func (k *checker) claim(what, value string, at diag.Pos) {
	if first, taken := k.taken[what+" "+value]; taken {
		k.faults.Errorf(at, "the %s %s is already used at %s; give each its own", what, value, first)
	} else if value != "" {
		k.taken[what+" "+value] = at
	}
}

func (k *checker) checkNode(n *Node) {
	k.checkName(&n.Name, k.At(n, "name"), "a node")
	k.claim("name", n.Name, k.At(n, "name"))
	k.claim("MAC address", string(n.MAC), k.At(n, "mac"))
	switch n.Role = k3s.Role(strings.ToLower(strings.TrimSpace(string(n.Role)))); n.Role {
	case k3s.Server, k3s.Agent:
	case "":
		k.faults.Errorf(k.At(n, "role"), "a node needs a role; add `role: server` or `role: agent`")
	default:
		k.faults.Errorf(k.At(n, "role"), "the role is server (control plane) or agent (worker), not %.40q", n.Role)
	}
	if n.Address.IsValid() {
		k.checkAddress(n)
	}
	n.Host, n.Board = strings.TrimSpace(n.Host), strings.TrimSpace(n.Board)
	if ip, err := netip.ParseAddr(n.Host); err == nil && ip.Zone() == "" {
		n.Host = ip.String()
	} else if n.Host != "" && (!hostForm.MatchString(n.Host) || n.Host[0] == '-') {
		k.faults.Errorf(k.At(n, "host"), "%.70q is not a host's name or address; a user or a port belongs in ssh_config",
			n.Host)
	}
	if n.Host != n.ip() {
		k.claim("address", strings.ToLower(n.Host), k.At(n, "host"))
	}
	if n.Install != (Install{}) && n.Install.Device == "" {
		k.faults.Errorf(k.At(n, "install"), "install needs a device, such as /dev/sda")
	}
}

func (k *checker) checkAddress(n *Node) {
	at, ip, gateway := k.At(n, "address"), n.Address.Addr(), k.Network.Gateway
	k.claim("address", n.ip(), at)
	// A /31 and a /32 keep no address for the network or for broadcasts.
	isEdge := ip == n.Address.Masked().Addr() || ip.Is4() && !n.Address.Contains(ip.Next())
	switch {
	case !ip.IsGlobalUnicast() || isEdge && n.Address.Bits() < ip.BitLen()-1:
		k.faults.Errorf(at, "no machine can have the address %s; give one of a host in its network", n.Address)
	case gateway.IsValid() && gateway.Is4() != ip.Is4(),
		gateway.IsGlobalUnicast() && !n.Address.IsSingleIP() && !n.Address.Contains(gateway.Addr):
		k.faults.Errorf(at, "%s cannot reach the gateway %s of %s; mend one of them, "+
			"or give this node a host and describe its network in a config",
			n.Address, gateway, k.places.At("network.gateway"))
	}
}

func (k *checker) checkServers() {
	servers := k.Servers()
	if len(servers) == 0 {
		k.faults.Errorf(k.places.At("nodes"), "a cluster needs a server; add `- {name: s1, role: server}` under nodes")
	}
	for _, n := range servers {
		switch {
		case n.peerHost() == "" && (len(servers) > 1 || len(k.Nodes) > 1 && !k.VIP.IsValid()):
			k.faults.Errorf(k.At(n, "name"), "other nodes must find the server %s; give it an address, "+
				"or as its host the name or address that it always has", n.Name)
		case k.VIP.IsValid() && n.Address.IsValid() && !n.Address.Contains(k.VIP.Addr):
			k.faults.Errorf(k.At(n, "address"), "%s could not hold the vip %s of %s, which lies outside %s; mend one of them",
				n.Name, k.VIP, k.places.At("vip"), n.Address.Masked())
		}
	}
}
