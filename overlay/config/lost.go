package config

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"kiln/overlay/config/draft"
	"kiln/overlay/config/getk3s"
	"kiln/overlay/config/k3skeys"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/value"
)

// loseFile notes an entry of write_files that is left out for a fault.
func (t *translator) loseFile(v value.Value, f draft.File) {
	// With no path at all, it is most often the content of the entry before it.
	given := v.Get("path")
	if given.IsEmpty() || f.Path == "" && given.Mentions(k3sPath) || v.Mentions(getk3s.SetsUpK3s) {
		t.Plan.K3s.Broken = true
	}
	t.lost = append(t.lost, f)
}

var k3sPath = regexp.MustCompile(`k3s|rancher`)

// finishLostFiles holds k3s back if it could have read a file that was left out.
func (t *translator) finishLostFiles() {
	config := t.Plan.K3s.Config
	for _, f := range t.lost {
		if t.Plan.K3s.Broken || f.Path == "" {
			continue
		}
		names := func(text string) bool { return strings.Contains(text, f.Path) }
		// k3s starts as well without a manifest or an image archive, and takes them later.
		own := plan.Within(f.Path, path.Dir(t.Distribution.ConfigDir)) || k3skeys.IsServiceFile(f.Path) ||
			f.Path == k3skeys.EnvironmentFile || f.Path == "/etc/hostname" ||
			plan.Within(f.Path, config.DataDir()) && !plan.Within(f.Path, config.ManifestsDir(), config.ImagesDir())
		run := slices.ContainsFunc(t.Plan.Commands, func(c plan.Command) bool {
			return names(string(c.Script)) || slices.ContainsFunc(c.Argv, names)
		})
		t.Plan.K3s.Broken = own || t.k3s.Names(f.Path) || f.Garbled && run ||
			getk3s.SetsUpK3s.Match(f.Content[:min(len(f.Content), 1<<20)])
	}
}
