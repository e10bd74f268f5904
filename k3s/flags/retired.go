package flags

import (
	"strings"

	"kiln/internal/diag"
)

// Use is one value that a user gave a flag.
type Use struct {
	Flag  Flag
	Value string
	At    diag.Pos
}

// retired holds the flags that k3s once had. A flag with no successor is left out.
var retired = map[string]struct {
	kind      Type
	secret    bool
	successor string
	advice    string
}{
	"no-deploy":          {List, false, "disable", "write disable, which also uninstalls the component"},
	"no-flannel":         {Bool, false, "flannel-backend", "write flannel-backend=none on the servers"},
	"cluster-secret":     {String, true, "token", "write token"},
	"storage-endpoint":   {String, true, "datastore-endpoint", "write datastore-endpoint"},
	"storage-cafile":     {String, false, "datastore-cafile", "write datastore-cafile"},
	"storage-certfile":   {String, false, "datastore-certfile", "write datastore-certfile"},
	"storage-keyfile":    {String, false, "datastore-keyfile", "write datastore-keyfile"},
	"storage-backend":    {String, false, "", "remove it, as datastore-endpoint implies the backend"},
	"disable-selinux":    {Bool, false, "", "remove it, as SELinux support is off unless asked for"},
	"http-listen-port":   {Int, false, "", "remove it"},
	"multi-cluster-cidr": {Bool, false, "", "remove it"},
}

// Modernize turns a retired flag or value into today's, with a warning. It reports false if nothing is left.
func Modernize(u Use, found *diag.List) (Use, bool) {
	if u.Flag.Name == "flannel-backend" && u.Value == "wireguard" {
		found.Warnf(u.At, "flannel-backend wireguard is retired and is read as wireguard-native; write that")
		u.Value = "wireguard-native"
	}
	r, ok := retired[u.Flag.Name]
	if !ok {
		return u, true
	}
	if r.successor == "" || r.kind == Bool && u.Value == "false" {
		found.Warnf(u.At, "%s is retired and is left out; %s", u.Flag.Name, r.advice)
		return u, false
	}
	found.Warnf(u.At, "%s is retired and is read as %s; %s", u.Flag.Name, r.successor, r.advice)
	switch u.Flag.Name {
	case "no-flannel":
		u.Value = "none"
	case "no-deploy":
		u.Value = strings.ReplaceAll(u.Value, ".yaml", "")
	}
	u.Flag, _ = Lookup(r.successor)
	return u, true
}
