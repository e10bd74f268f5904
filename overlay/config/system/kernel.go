package system

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/overlay/config/draft"
	"kiln/overlay/config/unitfile"
	"kiln/overlay/config/value"
)

var (
	module = value.Matching(`^\w[\w-]*( +[\w.-]+(=[^\s\\#]*)?)*$`,
		"a module's name, and then any parameters as name=value")
	sysctlForm = regexp.MustCompile(`^-?\w[\w*/.:@-]*$`)
)

func modules(v value.Value) []string { return value.Each(v.Items(), module) }

// readSysctls takes dotted names, nested maps and lists of name=value alike.
func (r *Reader) readSysctls(prefix string, v value.Value) {
	set := func(at diag.Pos, name, text string) {
		name, text = strings.TrimSpace(name), strings.TrimSpace(text)
		if !sysctlForm.MatchString(name) || text == "" || !unitfile.IsLine(text) {
			r.Errorf(at, "sysctl %.80q needs a name like net.ipv4.ip_forward and a value of one line", name)
			return
		}
		*draft.Entry(&r.sysctls, name), r.sysctlsAt = text, at
	}
	if !v.IsMap() {
		for _, pair := range draft.Pairs(v) {
			set(pair.At, prefix+pair.Key, pair.Value)
		}
		return
	}
	for _, e := range v.Entries() {
		if e.IsMap() {
			r.readSysctls(prefix+e.Key+".", e)
		} else if !e.IsNull() {
			set(e.At, prefix+e.Key, e.Text())
		}
	}
}

func (r *Reader) finishModules() {
	var options []string
	for _, line := range r.modules.Items {
		name, parameters, _ := strings.Cut(line, " ")
		r.Plan.Modules = append(r.Plan.Modules, name)
		if name == "bonding" && parameters != "" && !strings.Contains(parameters, "max_bonds") {
			// The parameters are for bond0, which systemd's own options stop the module from making.
			line += " max_bonds=1"
		}
		if parameters != "" {
			options = append(options, "options "+line)
		}
	}
	r.Plan.Modules = value.Distinct(r.Plan.Modules)
	r.generateLines("/etc/modules-load.d/kiln.conf", r.Plan.Modules, r.modules.At)
	// Later options win, and the name sorts after systemd.conf.
	r.generateLines("/etc/modprobe.d/zz-kiln.conf", options, r.modules.At)
}

func (r *Reader) finishSysctls() {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(r.sysctls)) {
		lines = append(lines, name+" = "+*r.sysctls[name])
	}
	r.generateLines("/etc/sysctl.d/90-kiln.conf", lines, r.sysctlsAt)
}
