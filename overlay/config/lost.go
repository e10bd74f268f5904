package config

import (
	"regexp"
	"slices"
	"strings"

	"kiln/overlay/config/plan"
	"kiln/overlay/config/value"
)

// setsUpK3s matches commands and scripts that may decide how k3s runs.
var setsUpK3s = regexp.MustCompile(`get\.k3s\.io|k3s-install|K3S_[A-Z]|/etc/rancher/k3s/(config|registries)|` +
	`\bk3s (agent|server)\b|\bk3s-agent\b|\bk3sup\b|\bhostnamectl\b`)

// loseFile notes an entry of write_files that is left out for a fault.
func (t *translator) loseFile(v value.Value, f file) {
	// With no path at all, it is most often the content of the entry before it.
	path := v.Get("path")
	if path.IsEmpty() || f.Path == "" && mentions(path.Node, k3sPath) || mentions(v.Node, setsUpK3s) {
		t.plan.K3s.Broken = true
	}
	t.files.lost = append(t.files.lost, f)
}

var k3sPath = regexp.MustCompile(`k3s|rancher`)

// finishLostFiles holds k3s back if it could have read a file that was left out.
func (t *translator) finishLostFiles() {
	config := t.plan.K3s.Config
	for _, f := range t.files.lost {
		if t.plan.K3s.Broken || f.Path == "" {
			continue
		}
		names := func(text string) bool { return strings.Contains(text, f.Path) }
		data := config.Value("data-dir")
		// k3s starts as well without a manifest or an image archive, and takes them later.
		own := plan.Within(f.Path, "/etc/rancher") || isServiceFile(f.Path) ||
			f.Path == environmentFile || f.Path == "/etc/hostname" ||
			plan.Within(f.Path, data) && !plan.Within(f.Path, data+"/server/manifests") && !plan.Within(f.Path, data+"/agent/images")
		run := slices.ContainsFunc(t.plan.Commands, func(c plan.Command) bool {
			return names(string(c.Script)) || slices.ContainsFunc(c.Argv, names)
		})
		t.plan.K3s.Broken = own || t.k3sNames(f.Path) || f.garbled && run ||
			setsUpK3s.Match(f.Content[:min(len(f.Content), 1<<20)])
	}
}
