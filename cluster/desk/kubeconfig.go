package desk

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"slices"

	"sigs.k8s.io/yaml"

	"kiln/k3s"
)

// kubeconfig is the part of the format that k3s writes.
type kubeconfig struct {
	APIVersion string  `json:"apiVersion"`
	Kind       string  `json:"kind"`
	Clusters   []entry `json:"clusters"`
	Users      []entry `json:"users"`
	Contexts   []entry `json:"contexts"`
	Current    string  `json:"current-context"`
}

type entry struct {
	Name    string            `json:"name"`
	Cluster map[string]string `json:"cluster,omitempty"`
	User    map[string]string `json:"user,omitempty"`
	Context map[string]string `json:"context,omitempty"`
}

// Kubeconfig returns the admin's, which leads to the virtual IP or else to a server that answers.
func (c *Cluster) Kubeconfig(ctx context.Context) ([]byte, error) {
	server, r, err := c.Server(ctx, c.Servers(), true)
	if err != nil {
		return nil, err
	}
	// The certificate has the addresses of the node and the names of the file, and not what ssh_config says.
	host := server.Reach()
	switch {
	case c.File.VIP.IsValid():
		host = c.File.VIP.String()
	case server.Host != "":
	case slices.Contains(r.Addresses, server.Conn.Address):
		host = server.Conn.Address
	case !server.Address.IsValid():
		host = cmp.Or(append(r.Addresses, host)...)
	}
	return server.Kubeconfig(ctx, k3s.Named(r.K3s.Distribution), c.File.Name, host)
}

// Kubeconfig returns a server's with all its parts called name, so that it merges with others. Unless host is "",
// it leads there.
func (n *Node) Kubeconfig(ctx context.Context, d *k3s.Distribution, name, host string) ([]byte, error) {
	text, err := n.ReadFile(ctx, d.Kubeconfig())
	if err != nil {
		return nil, fmt.Errorf("%s has no kubeconfig to give: %w", n.Name, err)
	}
	var k kubeconfig
	var address *url.URL
	if yaml.Unmarshal(text, &k) == nil && len(k.Clusters) == 1 && len(k.Users) == 1 {
		address, _ = url.Parse(k.Clusters[0].Cluster["server"]) // these messages could quote the key
	}
	if address == nil || address.Host == "" {
		return nil, fmt.Errorf("%s on %s is not as k3s writes it; restart k3s there", d.Kubeconfig(), n.Name)
	}
	address.Host = net.JoinHostPort(cmp.Or(host, address.Hostname()), address.Port())
	// Nothing else is passed on, as a kubeconfig can make kubectl run a program or read a file.
	cluster, user := k.Clusters[0].Cluster, k.Users[0].User
	cluster = map[string]string{
		"server": address.String(), "certificate-authority-data": cluster["certificate-authority-data"],
	}
	user = map[string]string{
		"client-certificate-data": user["client-certificate-data"], "client-key-data": user["client-key-data"],
	}
	return yaml.Marshal(kubeconfig{
		APIVersion: "v1", Kind: "Config", Current: name,
		Clusters: []entry{{Name: name, Cluster: cluster}}, Users: []entry{{Name: name, User: user}},
		Contexts: []entry{{Name: name, Context: map[string]string{"cluster": name, "user": name}}},
	})
}
