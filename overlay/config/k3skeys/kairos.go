package k3skeys

import (
	"regexp"

	"kiln/k3s"
	"kiln/overlay/config/value"
)

var agentWord = regexp.MustCompile(`(?i)^(k3s )?agent( .*)?$`)

// readK3s reads kiln's k3s section, of which Kairos's is a part.
func (r *Reader) readK3s(v value.Value) {
	enabled := v.Get("enabled")
	if !enabled.IsEmpty() && !enabled.Bool() {
		r.Signs.ServerOff(enabled)
		return
	}
	r.Section(v, r.kairosKeys())
	// Under Kairos this section runs a server, also with K3S_URL.
	l := &r.Part.Layer
	if enabled.Bool() && l.Role.Text+l.ServerURL.Text == "" && !v.Get("args").Mentions(agentWord) {
		l.Role = k3s.Value{Text: string(k3s.Server), At: v.At}
	}
}

// readKairosAgent reads Kairos's section for a worker.
func (r *Reader) readKairosAgent(v value.Value) {
	if enabled := v.Get("enabled"); v.IsEmpty() || !enabled.IsEmpty() && !enabled.Bool() {
		return
	}
	// As an argument, the role is checked against one that the k3s section gives.
	r.Part.Layer.Args = append(r.Part.Layer.Args, k3s.Value{Text: string(k3s.Agent), At: v.At})
	r.Section(v, r.kairosKeys())
}

func (r *Reader) kairosKeys() value.Keys {
	keys := r.K3sKeys()
	keys["enabled"] = value.Skip
	// They drop the defaults of Kairos, which a node does not have.
	keys["replace_args"], keys["replace_env"] = value.Skip, value.Skip
	keys["embedded_registry"] = func(v value.Value) {
		if v.Bool() {
			r.Part.Layer.Args = append(r.Part.Layer.Args, k3s.Value{Text: k3s.EmbeddedRegistryFlag, At: v.At})
		}
	}
	return keys
}
