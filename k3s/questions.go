package k3s

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// Distribution returns the one that c is for.
func (c *Config) Distribution() *Distribution { return Named(string(c.Product)) }

// JoinURL returns the server that the node joins, or "".
func (c *Config) JoinURL() string { return c.Value("server") }

// Joins reports whether the node is given a server to join.
func (c *Config) Joins() bool { return c.JoinURL() != "" }

// Datastore says where a node keeps the cluster's state.
type Datastore string

// The datastores. An agent has none, and nor has a server that leaves etcd to the others.
const (
	NoDatastore Datastore = ""
	SQLite      Datastore = "sqlite"
	Etcd        Datastore = "etcd"
	External    Datastore = "external"
)

// Datastore returns the one that the settings ask for. A server that once ran etcd keeps it regardless.
func (c *Config) Datastore() Datastore {
	etcdByDefault := c.Distribution().EtcdByDefault
	switch {
	case c.Role != Server:
		return NoDatastore
	case c.Value("datastore-endpoint") != "":
		return External
	case c.Bool("disable-etcd") && !c.Joins() && etcdByDefault:
		return SQLite
	case c.Bool("disable-etcd"):
		return NoDatastore
	case c.Bool("cluster-init") || c.Joins() || etcdByDefault:
		return Etcd
	}
	return SQLite
}

// AsksForDatastore reports whether the settings say outright that the node has a datastore that servers can share.
func (c *Config) AsksForDatastore() bool {
	return c.Datastore() == External || c.Datastore() == Etcd && c.Bool("cluster-init")
}

// ServesAPI reports whether the node runs an API server.
func (c *Config) ServesAPI() bool { return c.Role == Server && !c.Bool("disable-apiserver") }

// RunsKubelet reports whether the node runs pods, and so has a Node object.
func (c *Config) RunsKubelet() bool { return !c.Bool("disable-agent") }

// RunsContainerd reports whether pods run in k3s's own containerd.
func (c *Config) RunsContainerd() bool {
	return c.RunsKubelet() && !c.Bool("docker") && c.Value("container-runtime-endpoint") == ""
}

// RunsHelm reports whether a server installs HelmChart objects.
func (c *Config) RunsHelm() bool { return !c.Bool("disable-helm-controller") }

// KubeletHealth returns the URL of the kubelet's health, or "" if there is none or it has been moved.
func (c *Config) KubeletHealth() string {
	moves := func(arg string) bool { return strings.Contains(arg, "healthz-") }
	if !c.RunsKubelet() || slices.ContainsFunc(c.Values(KubeletArg), moves) {
		return ""
	}
	return "http://127.0.0.1:10248/healthz"
}

// EtcdMetrics is the URL of the metrics of a node's etcd.
const EtcdMetrics = "http://localhost:2381/metrics"

// SharesKubeconfig reports whether the admin's kubeconfig is given a mode or a group.
func (c *Config) SharesKubeconfig() bool {
	return c.Value("write-kubeconfig-mode")+c.Value("write-kubeconfig-group") != ""
}

// MirrorsOnly reports whether a registry that has mirrors is never asked itself.
func (c *Config) MirrorsOnly() bool { return c.Bool("disable-default-registry-endpoint") }

// NodeName returns the name that k3s is given on a host of that name.
func (c *Config) NodeName(hostname string) string {
	return strings.ToLower(cmp.Or(c.Value("node-name"), hostname))
}

// Labels returns the node's labels, as key=value.
func (c *Config) Labels() []string { return c.words("node-label") }

// Taints returns the node's taints, as key=value:effect.
func (c *Config) Taints() []string { return c.words("node-taint") }

func (c *Config) words(name string) []string {
	return strings.FieldsFunc(strings.Join(c.Values(name), ","), func(r rune) bool { return r == ',' || r == ' ' })
}

// Addresses returns the ranges of pods and services and the node's addresses, where they are given.
func (c *Config) Addresses() []string {
	var given []string
	for _, name := range []string{"cluster-cidr", "service-cidr", "node-ip"} {
		if _, set := c.Settings[name]; set {
			given = append(given, c.Values(name)...)
		}
	}
	return given
}

// Tokens returns the tokens in force, each under its setting's name.
func (c *Config) Tokens() []Pair {
	var tokens []Pair
	for _, name := range []string{"token", "agent-token"} {
		if token := c.Value(name); token != "" {
			tokens = append(tokens, Pair{name, token, c.Settings[name].Pos})
		}
	}
	return tokens
}

// Mentions reports whether a setting or a variable holds text.
func (c *Config) Mentions(text string) bool {
	holds := func(value string) bool { return strings.Contains(value, text) }
	for _, s := range c.Settings {
		if slices.ContainsFunc(s.Values, holds) {
			return true
		}
	}
	return slices.ContainsFunc(c.Env, func(v Pair) bool { return holds(v.Value) })
}

// ImportSettings changes whenever image archives need a new import, which unpacks them for one
// snapshotter and tags them for certain registries. Nodes store it, so its form stays.
func (c *Config) ImportSettings() string {
	given := func(name string) []string { return c.Settings[name].Values }
	return fmt.Sprint(given("snapshotter"), given("system-default-registry"), given("airgap-extra-registry"))
}

// path returns a setting as it is given, with no default.
func (c *Config) path(name string) string { return strings.Join(c.Settings[name].Values, "") }

// DataDir returns k3s's data folder.
func (c *Config) DataDir() string {
	if dir := c.path("data-dir"); path.IsAbs(dir) {
		return dir
	}
	return c.Distribution().DataDir
}

// DataDirVariable returns NAME=value, which tells the data folder to a tool such as ctr.
func (c *Config) DataDirVariable() string {
	return c.Distribution().EnvPrefix + "DATA_DIR=" + c.DataDir()
}

// ServerDir holds all that only a server has.
func (c *Config) ServerDir() string { return path.Join(c.DataDir(), "server") }

// ManifestsDir holds the manifests that a server applies.
func (c *Config) ManifestsDir() string { return c.ServerDir() + "/manifests" }

// ChartsDir holds the charts that a server offers to its Helm jobs.
func (c *Config) ChartsDir() string { return c.ServerDir() + "/static/charts" }

// DatastoreDir holds SQLite's or etcd's files.
func (c *Config) DatastoreDir() string { return c.ServerDir() + "/db" }

// EtcdMemberDir exists once the node has been a member of etcd.
func (c *Config) EtcdMemberDir() string { return c.DatastoreDir() + "/etcd/member" }

// StateDirs are the folders in ServerDir that change only together. k3s does not start if its credentials
// are newer than their copy in the datastore, and writes a kubeconfig only along with its certificate.
func (c *Config) StateDirs() []string {
	return []string{c.DatastoreDir(), c.ServerDir() + "/cred", c.ServerDir() + "/tls"}
}

// ImagesDir holds the image archives that k3s imports.
func (c *Config) ImagesDir() string { return path.Join(c.DataDir(), "agent/images") }

// ImportCache is the file whose presence makes k3s import an archive only once.
func (c *Config) ImportCache() string { return c.ImagesDir() + "/.cache.json" }

// ContainerdDir is the root of k3s's containerd.
func (c *Config) ContainerdDir() string { return path.Join(c.DataDir(), "agent/containerd") }

// UnpackDir is where the launcher of an official binary unpacks the programs that it carries.
func (c *Config) UnpackDir() string { return path.Join(c.DataDir(), "data") }

// IsUnpacked matches the names that the launcher gives to what it puts in UnpackDir.
var IsUnpacked = regexp.MustCompile(`^(current|previous|[0-9a-f]{64})(-tmp)?$`).MatchString

// CNIDir is where k3s's docs tell Multus, Istio and the like to put their plugins.
func (c *Config) CNIDir() string { return c.UnpackDir() + "/cni" }

// RegistriesFile is where k3s is to read its mirrors and logins.
func (c *Config) RegistriesFile() string {
	return cmp.Or(c.path("private-registry"), c.Distribution().RegistriesFile())
}

// NodeKubeconfig holds the most able credentials that the node has.
func (c *Config) NodeKubeconfig() string {
	if c.ServesAPI() {
		return c.ServerDir() + "/cred/admin.kubeconfig"
	}
	return path.Join(c.DataDir(), "agent/kubelet.kubeconfig")
}

// NodeIDFile holds what k3s appends to NodeName. It is "" if k3s appends nothing.
func (c *Config) NodeIDFile() string {
	if !c.Bool("with-node-id") {
		return ""
	}
	return c.Distribution().NodeDir + "/id"
}

// TokenFiles are the files that may hold a token or the node's password.
func (c *Config) TokenFiles() []string {
	made := []string{c.ServerDir() + "/token", c.ServerDir() + "/agent-token", c.Distribution().NodeDir + "/password"}
	return slices.Concat(made, c.Values("token-file"), c.Values("agent-token-file"))
}

// KubeletArg is the setting that passes flags to the kubelet.
const KubeletArg = "kubelet-arg"
