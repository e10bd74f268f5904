package plan

import (
	"slices"
	"strings"
)

var networkPrefixes = []string{"/etc/systemd/network", "/etc/systemd/resolved.conf", "/etc/wpa_supplicant/"}

// OfNetwork reports whether the file sets up the network, whether it is generated or under write_files.
func (f File) OfNetwork() bool {
	return slices.ContainsFunc(networkPrefixes, func(prefix string) bool { return strings.HasPrefix(f.Path, prefix) })
}
