package commands

import (
	"path"

	"kiln/internal/diag"
	"kiln/overlay/config/draft"
)

// localUnit does what OpenRC's local service did under k3OS.
const localUnit = `[Unit]
Description=Scripts in /etc/local.d
Wants=network-online.target
After=network-online.target

[Service]
Type=exec
RemainAfterExit=yes
EnvironmentFile=-/etc/environment
ExecStart=/bin/sh -c 'for f in /etc/local.d/*.start; do [ ! -x "$$f" ] || "$$f"; done; true'
ExecStop=/bin/sh -c 'for f in /etc/local.d/*.stop; do [ ! -x "$$f" ] || "$$f"; done; true'
`

func (r *Reader) carryOverLocalScripts() {
	var at diag.Pos
	for _, f := range r.Written() {
		if path.Dir(f.Path) != "/etc/local.d" || path.Ext(f.Path) != ".start" && path.Ext(f.Path) != ".stop" {
			continue
		}
		if at = f.At; f.Mode&0o100 == 0 {
			r.Warnf(f.At, "%s does not run, as it is not executable; add `permissions: \"0755\"`", f.Path)
		}
	}
	if at.File != "" {
		r.Generate(draft.UnitDir+"kiln-local.service", []byte(localUnit), at)
		r.Plan.Units = append(r.Plan.Units, "kiln-local.service")
	}
}
