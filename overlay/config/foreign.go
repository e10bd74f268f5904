package config

import (
	"strings"

	"kiln/overlay/config/value"
)

// foreignFormat names the config format of another system that v is written in, if any.
func foreignFormat(v value.Value) string {
	has := func(path ...string) bool {
		at := v
		for _, key := range path {
			at = at.Get(key)
		}
		return !at.IsNull()
	}
	is := func(key, prefix string) bool {
		return v.Get(key).IsScalar() && strings.HasPrefix(v.Get(key).Node.Value, prefix)
	}
	// Kairos shares Elemental's stages, and a cloud-config may have a stray section of Butane's.
	own := has("k3s") || has("k3s-agent") || has("k3os") || has("write_files") || has("runcmd") || has("users") ||
		has("hostname") || has("ssh_authorized_keys")
	switch {
	case has("ignition", "version"):
		return "an Ignition config"
	case has("variant") && has("version"),
		!own && (has("passwd", "users") || has("storage", "files") || has("systemd", "units")):
		return "a Butane config"
	case is("version", "v1alpha1") && (has("machine") || has("cluster")), has("machine", "type"),
		is("apiVersion", "v1alpha1") && has("kind"):
		return "a Talos machine config"
	case has("elemental"), has("config", "elemental"), is("apiVersion", "elemental.cattle.io/"), !own && has("stages"):
		return "an Elemental config"
	}
	return ""
}
