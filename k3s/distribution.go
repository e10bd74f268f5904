// Package k3s holds what kiln knows about k3s and RKE2. A Distribution describes the program, and a
// Config answers questions about one node's settings, so that no other package names a flag or a path.
package k3s

import (
	"cmp"
	"net"
	"slices"
	"strconv"

	"kiln/internal/manifest"
	"kiln/k3s/flags"
)

// Distribution describes a Kubernetes that is built on k3s. Its paths are those of a node.
type Distribution struct {
	// Name is that of its program, and of its column in the flag table.
	Name flags.Product
	// ConfigDir holds its config files and the admin's kubeconfig.
	ConfigDir string
	// DataDir is its data folder, unless a Config moves that.
	DataDir string
	// NodeDir holds the password and the ID by which a cluster knows a node.
	NodeDir string
	// BinDir holds it and the programs that it looks for on its PATH.
	BinDir string
	// ContainerdSocket is where its containerd listens.
	ContainerdSocket string
	// PodMounts start the paths of what containerd and the kubelet mount for pods.
	PodMounts []string
	// CNIPlugins are those that BinDir may hold.
	CNIPlugins []string
	// Unit is the systemd unit that runs it.
	Unit string
	// RoleUnits are further names of that unit: those of upstream's, each of which runs one role.
	RoleUnits map[string]Role
	// APIPort is where a server's API listens by default, and JoinPort where other nodes join it.
	APIPort, JoinPort int
	// FixedAPIPort says that no setting moves the API from APIPort.
	FixedAPIPort bool
	// EtcdByDefault says that a lone server runs etcd unasked.
	EtcdByDefault bool
	// EnvPrefix starts the names of its environment variables.
	EnvPrefix string
	// NodeArgsAnnotation is where it shows its settings on its Node object, with secrets masked.
	NodeArgsAnnotation string
	// PinLabel marks in containerd the images that it has imported.
	PinLabel string
	// Components are the parts that an image can leave out.
	Components []Component
	// CoreManifests are the packaged manifests that belong to no component.
	CoreManifests []string
	// FlannelBackends are the values of a spec's flannel.
	FlannelBackends []string
	// AlwaysDisabled are the names that it adds to disable by itself.
	AlwaysDisabled []string
	// Defaults are those of its flags that differ from the table's, which are k3s's.
	Defaults map[string]string
	// StaticPods are the parts that it runs as such, each after those that it needs.
	StaticPods []string
	// RuntimeImage is the last name of the image that holds its other programs and its packaged manifests, if one does.
	RuntimeImage string
	// ChartAnnotation, if false on a HelmChart, keeps it from rewriting the manifest that holds that.
	ChartAnnotation string
	// InlineCharts says that its API serves no files, so that a HelmChart must hold its chart.
	InlineCharts bool
	// Users are the accounts that it needs, in the form of sysusers.d.
	Users   string
	Release Release
}

// K3s describes k3s. Code that has an image or a Config asks that for its distribution instead.
var K3s = &Distribution{
	Name:               flags.K3s,
	ConfigDir:          "/etc/rancher/k3s",
	DataDir:            "/var/lib/rancher/k3s",
	NodeDir:            "/etc/rancher/node",
	BinDir:             "/usr/lib/k3s/bin",
	ContainerdSocket:   "/run/k3s/containerd/containerd.sock",
	PodMounts:          []string{"/run/k3s/", "/run/netns/cni-", "/var/lib/kubelet/pods/", "/var/lib/kubelet/plugins/"},
	CNIPlugins:         []string{"bandwidth", "bridge", "firewall", "flannel", "host-local", "loopback", "portmap"},
	Unit:               "k3s.service",
	APIPort:            6443,
	JoinPort:           6443,
	EnvPrefix:          "K3S_",
	NodeArgsAnnotation: "k3s.io/node-args",
	PinLabel:           "io.cattle.k3s.pinned",
	Components:         catalogue,
	CoreManifests:      []string{"ccm.yaml", "rolebindings.yaml"},
	FlannelBackends:    []string{"none", "vxlan", "host-gw", "wireguard-native"},
	Release: Release{
		Repository: "k3s-io/k3s", Channels: "https://update.k3s.io", Installer: "get.k3s.io", Suffix: "k3s", OldestMinor: 30,
	},
}

// All are the distributions. The first is the default.
var All = []*Distribution{K3s, RKE2}

// Named returns the distribution that a record names. Records that name none are k3s's.
func Named(name string) *Distribution {
	return All[max(0, slices.IndexFunc(All, func(d *Distribution) bool { return string(d.Name) == name }))]
}

// Recorded is the name that records give it: none for k3s, as in those of the first release.
func (d *Distribution) Recorded() string {
	if d == K3s {
		return ""
	}
	return string(d.Name)
}

// Of returns the distribution of an image, or k3s if image is nil.
func Of(image *manifest.Manifest) *Distribution {
	if image == nil {
		return K3s
	}
	return Named(image.K3s.Distribution)
}

const configName = "config.yaml"

// ConfigFile is the first config file that it reads.
func (d *Distribution) ConfigFile() string { return d.ConfigDir + "/" + configName }

// DropinDir holds the config files that it reads after ConfigFile.
func (d *Distribution) DropinDir() string { return d.ConfigFile() + ".d" }

// RegistriesFile holds its mirrors and logins, unless a Config names another file.
func (d *Distribution) RegistriesFile() string { return d.ConfigDir + "/registries.yaml" }

// Kubeconfig is where a server leaves the admin's kubeconfig, or a link to it.
func (d *Distribution) Kubeconfig() string { return d.ConfigDir + "/" + string(d.Name) + ".yaml" }

// Program is the path of its binary.
func (d *Distribution) Program() string { return d.BinDir + "/" + string(d.Name) }

// ServerDir is Config.ServerDir where the data folder has not been moved.
func (d *Distribution) ServerDir() string { return d.DataDir + "/server" }

// Persisted lists the folders under /etc that must outlive a boot.
func (d *Distribution) Persisted() []string { return []string{"/etc/cni", d.ConfigDir, d.NodeDir} }

// JoinURL returns the address at which nodes join the server on host.
func (d *Distribution) JoinURL(host string) string {
	return "https://" + net.JoinHostPort(host, strconv.Itoa(d.JoinPort))
}

// flag looks one up in the table, and gives it the distribution's default.
func (d *Distribution) flag(name string) flags.Flag {
	flag, _ := flags.Lookup(name)
	flag.Default = cmp.Or(d.Defaults[flag.Name], flag.Default)
	return flag
}

// SettingNames returns the keys of its config file that kiln knows.
func (d *Distribution) SettingNames() (names []string) {
	for _, f := range flags.All() {
		if f.In(d.Name) {
			names = append(names, f.Name)
		}
	}
	return names
}
