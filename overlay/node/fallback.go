//go:build linux

package node

import (
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/overlay/config"
	"kiln/overlay/config/plan"
)

// lastSourcesFile holds the last sources that set up the host with nothing taken from earlier ones.
const lastSourcesFile = layout.StateDir + "/sources.json"

// hostPlan returns what the host is to be set up by, given the latest sources and their translation.
func (d *Daemon) hostPlan(all []plan.Source, latest *plan.Plan) *plan.Plan {
	// Faults in k3s's own files say nothing of the host.
	faulty := map[string]bool{}
	for _, fault := range latest.Diagnostics {
		if fault.Severity == diag.Error && !d.isK3sFile(fault.File) {
			faulty[fault.File] = true
		}
	}
	p, mixed := *latest, false
	var sources []plan.Source
	if len(faulty) > 0 || d.unread != nil {
		d.note(store.Load(d.path(lastSourcesFile), &sources))
	}
	if sources != nil {
		last := config.Translate(sources, d.image)
		if d.supervisor.Current != nil && (latest.K3sWaits() || d.unread != nil) {
			// Whoever is mending the config may also be adding the key that lets them in.
			for _, key := range latest.Users[0].Keys {
				if !slices.Contains(last.Users[0].Keys, key) {
					last.Users[0].Keys = append(last.Users[0].Keys, key)
				}
			}
			last.RevokedKeys = append(last.RevokedKeys, latest.RevokedKeys...)
			return last
		}
		kept := d.keepMissing(&p, last, faulty)
		if mixed = len(kept) > 0; mixed && len(faulty) > 0 {
			d.faults.Warnf(diag.Pos{}, "these stay as they were until the config's errors are mended: %s",
				strings.Join(kept, ", "))
		}
	}
	if !mixed && d.unread == nil && !slices.ContainsFunc(all, func(s plan.Source) bool { return s.Err != nil }) {
		d.note(store.Save(d.path(lastSourcesFile), all))
	}
	return &p
}

// keepMissing gives p what it may lack only because what is at fault is left out, and names that.
// faulty holds the sources that have errors.
func (d *Daemon) keepMissing(p, last *plan.Plan, faulty map[string]bool) (kept []string) {
	written := map[string]bool{}
	for _, file := range p.Files {
		written[file.Path] = true
	}
	for _, file := range last.Files {
		// Sources merge into one interface, so a fault in any of them can drop it.
		if !written[file.Path] && !d.isK3sFile(file.Path) && (faulty[file.At.File] || file.OfNetwork()) {
			p.Files, kept = append(p.Files, file), append(kept, file.Path)
		}
	}
	if len(kept) > 0 {
		p.Units = slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.Units, last.Units))))
	}
	hasKey := func(u plan.User) bool { return len(u.Keys)+len(u.KeyURLs) > 0 }
	if !slices.ContainsFunc(p.Users, hasKey) && slices.ContainsFunc(last.Users, hasKey) {
		p.Users, kept = last.Users, append(kept, "the users and their keys")
		p.RevokedKeys = slices.Concat(p.RevokedKeys, last.RevokedKeys)
	}
	return kept
}

func (d *Daemon) isK3sFile(name string) bool { return strings.HasPrefix(name, d.dist.ConfigDir+"/") }
