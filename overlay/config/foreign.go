package config

import (
	"strings"

	"kiln/k3s"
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

// readK3s reads kiln's k3s section, of which Kairos's is a part.
func (t *translator) readK3s(v value.Value) {
	enabled := v.Get("enabled")
	if !enabled.IsEmpty() && !enabled.Bool() {
		t.addSign(sign{at: enabled.At, what: enabled.Path + ": false", off: true})
		return
	}
	t.section(t.kairosKeys)(v)
	// Under Kairos this section runs a server, also with K3S_URL.
	l := &t.part.layer
	if enabled.Bool() && l.Role.Text+l.ServerURL.Text == "" && !mentions(v.Get("args").Node, agentWord) {
		l.Role = k3s.Value{Text: string(k3s.Server), At: v.At}
	}
}

// readKairosAgent reads Kairos's section for a worker.
func (t *translator) readKairosAgent(v value.Value) {
	if enabled := v.Get("enabled"); v.IsEmpty() || !enabled.IsEmpty() && !enabled.Bool() {
		return
	}
	// As an argument, the role is checked against one that the k3s section gives.
	t.part.layer.Args = append(t.part.layer.Args, k3s.Value{Text: string(k3s.Agent), At: v.At})
	t.section(t.kairosKeys)(v)
}

func (t *translator) kairosKeys() value.Keys {
	keys := t.k3sKeys()
	keys["enabled"] = value.Skip
	// They drop the defaults of Kairos, which a node does not have.
	keys["replace_args"], keys["replace_env"] = value.Skip, value.Skip
	keys["embedded_registry"] = func(v value.Value) {
		if v.Bool() {
			t.part.layer.Args = append(t.part.layer.Args, k3s.Value{Text: "--embedded-registry", At: v.At})
		}
	}
	return keys
}
