package k3s

import (
	"cmp"
	"encoding/json"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"kiln/internal/diag"
	"kiln/k3s/flags"
)

// SecludedFlags returns the flags with which a server's API serves none but the server itself. It
// moves to a port that only kubeconfig names, while pods and agents are still told the usual one.
// Where the port is fixed, the API listens on loopback alone.
func (c *Config) SecludedFlags(kubeconfig string) []string {
	if c.Distribution().FixedAPIPort {
		return []string{"--kube-apiserver-arg=bind-address=" + c.Loopback().String(), "--write-kubeconfig=" + kubeconfig}
	}
	port, _ := strconv.Atoi(c.Value("https-listen-port")) // k3s has accepted it
	return []string{
		"--https-listen-port=9643", "--supervisor-port=9643", "--write-kubeconfig=" + kubeconfig,
		"--advertise-port=" + cmp.Or(c.Value("advertise-port"), strconv.Itoa(port)),
		// This one is on loopback, and k3s does not rewrite its own kubeconfigs when it moves.
		"--apiserver-port=" + cmp.Or(c.Value("apiserver-port"), strconv.Itoa(port+1)),
	}
}

// Loopback is the address at which a server's own parts reach its API.
func (c *Config) Loopback() netip.Addr {
	if strings.Contains(c.Ranges("service-cidr")[0], ":") {
		return netip.IPv6Loopback()
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

// alike are the flags that k3s calls critical: a server that differs in one cannot join. The list is
// k3s's CriticalControlArgs, less the flags of components.
var alike = []string{
	"cluster-cidr", "cluster-dns", "cluster-domain", "disable-cloud-controller", "egress-selector-mode",
	"embedded-registry", "flannel-backend", "flannel-external-ip", "flannel-ipv6-masq", "secrets-encryption",
	"secrets-encryption-provider", "service-cidr", "supervisor-metrics",
}

// alikeComponents must be on, or off, on all servers.
var alikeComponents = []string{"helm-controller", "network-policy", "servicelb"}

// Unlike names what two servers of one cluster may not differ in and do, each with a place that sets it.
func Unlike(a, b *Config) (found []Value) {
	at := func(name string) diag.Pos { return cmp.Or(a.Settings[name].Pos, b.Settings[name].Pos) }
	for _, name := range append(slices.Clip(alike), "datastore-endpoint") {
		// Each server may reach a database by an address of its own.
		if differs(a, b, name) && (name != "datastore-endpoint" || a.Value(name) == "" || b.Value(name) == "") {
			found = append(found, Value{name, at(name)})
		}
	}
	for _, part := range a.Distribution().Components {
		if slices.Contains(alikeComponents, part.Name) &&
			slices.Contains(a.Disabled, part.Name) != slices.Contains(b.Disabled, part.Name) {
			found = append(found, Value{"whether " + part.Name + " runs", cmp.Or(at(part.Flag), at("disable"))})
		}
	}
	return found
}

// ImageChoice is what an image decides of the settings that servers share.
type ImageChoice struct {
	Components []string
	Flannel    string
}

// SharedSettings returns the settings that must be alike on all servers, as a server will have them
// once it has moved between two images. It is nil if the annotations are not a server's Node's.
func (d *Distribution) SharedSettings(annotations map[string]string, from, to ImageChoice) map[string]string {
	var args []string
	if json.Unmarshal([]byte(annotations[d.NodeArgsAnnotation]), &args) != nil || !slices.Contains(args, string(Server)) {
		return nil
	}
	c := &Config{Product: d.Name, Settings: settingsOf(args)}
	shared := map[string]string{}
	for _, name := range alike {
		flag, _ := flags.Lookup(name)
		shared[name] = strings.Join(flag.Canonical(c.Values(name)), ",")
	}
	if shared["cluster-dns"] == "" {
		addresses, _ := defaultDNS(c.Values("service-cidr")) // k3s has accepted them
		shared["cluster-dns"] = strings.Join(addresses, ",")
	}
	// An image's backend is a default, but for none.
	if to.Flannel == "none" || shared["flannel-backend"] == cmp.Or(from.Flannel, "vxlan") {
		shared["flannel-backend"] = cmp.Or(to.Flannel, "vxlan")
	}
	for _, name := range alikeComponents {
		byConfig := slices.Contains(from.Components, name) && slices.Contains(c.FindDisabled(), name)
		shared[name] = strconv.FormatBool(slices.Contains(to.Components, name) && !byConfig)
	}
	return shared
}

// settingsOf reads a command line in which each value is a word of its own.
func settingsOf(args []string) Settings {
	settings := Settings{}
	for i, arg := range args {
		name, isFlag := strings.CutPrefix(arg, "--")
		flag, known := flags.Lookup(name)
		if !isFlag || !known {
			continue
		}
		value := "true"
		if i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
			value = args[i+1]
		}
		setting := settings[flag.Name]
		if flag.Type != flags.List {
			setting.Values = nil
		}
		setting.Values = append(setting.Values, value)
		settings[flag.Name] = setting
	}
	return settings
}
