package k3s

import (
	"path"
	"regexp"
)

// EtcdGateway is where a node's etcd takes requests in JSON.
const EtcdGateway = "https://localhost:2382"

// EtcdClientFiles returns what it takes to talk to the node's etcd.
func (c *Config) EtcdClientFiles() (ca, cert, key string) {
	dir := c.ServerDir() + "/tls/etcd/"
	return dir + "server-ca.crt", dir + "client.crt", dir + "client.key"
}

var memberSuffix = regexp.MustCompile(`-[0-9a-f]{8}$`)

// MemberNode returns the name of the node behind a member of etcd.
func MemberNode(member string) string { return memberSuffix.ReplaceAllString(member, "") }

// CertificateFiles names the certificates whose end would stop the node. It is a list, as the folders may
// also hold some that k3s no longer uses or renews.
func (c *Config) CertificateFiles() (files []string) {
	add := func(dir string, names ...string) {
		for _, name := range names {
			files = append(files, path.Join(c.DataDir(), dir, name+".crt"))
		}
	}
	if c.Role == Server {
		add("server/tls", "server-ca", "client-ca", "request-header-ca", "etcd/server-ca", "etcd/peer-ca",
			"client-admin", "client-auth-proxy", "client-controller", "client-scheduler", "client-kube-apiserver",
			"serving-kube-apiserver", "etcd/client", "etcd/server-client", "etcd/peer-server-client")
	}
	if c.RunsKubelet() {
		add("agent", "server-ca", "client-ca", "client-kubelet", "serving-kubelet")
	}
	return files
}
