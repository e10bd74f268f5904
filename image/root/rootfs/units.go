package rootfs

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"kiln/image/root/tree"
	"kiln/internal/diag"
)

const (
	adminUnits  = "/etc/systemd/system"
	vendorUnits = "/usr/lib/systemd/system"
)

// unitDirs are where units are found, strongest first.
var unitDirs = []string{adminUnits, "/usr/local/lib/systemd/system", vendorUnits}

// baseUnits are enabled in every image, without the units that they name in Also.
var baseUnits = []string{
	"fstrim.timer", "getty@tty1.service", "remote-fs.target",
	"systemd-networkd.service", "systemd-resolved.service",
}

// timeUnitsDir is where systemd has each time daemon list its unit.
const timeUnitsDir = "/usr/lib/systemd/ntp-units.d"

// Debian runs these at boot, but the build has done their work or a node has no use for it.
var (
	idleUnits = strings.Fields(`
		ldconfig.service systemd-firstboot.service systemd-hwdb-update.service systemd-journal-catalog-update.service
		systemd-machine-id-commit.service systemd-sysusers.service systemd-update-done.service
		systemd-bsod.service systemd-hibernate-clear.service systemd-pcr* systemd-tpm2-*
		systemd-creds.socket systemd-initctl.socket systemd-sysext.socket
		sys-fs-fuse-connections.mount sys-kernel-config.mount`)  // udev mounts these two when their modules load
	idleGenerators = strings.Fields("gpt-auto hibernate-resume rc-local run ssh system-update sysv tpm2")
)

// linkDirs maps keys of [Install] to the ending of the folders that get a link.
var linkDirs = [][2]string{{"WantedBy", ".wants"}, {"RequiredBy", ".requires"}, {"UpheldBy", ".upholds"}}

var unitTypes = strings.Fields(".service .socket .timer .target .mount .automount .path .swap .slice")

func (a *assembly) dropIdleWork() {
	for _, e := range a.Root.Under(vendorUnits) {
		if e.IsLink() && path.Ext(path.Dir(e.Path)) == ".wants" && covers(idleUnits, path.Base(e.Path)) {
			a.Root.Remove(e.Path)
		}
	}
	for _, name := range idleGenerators {
		a.Root.Remove("/usr/lib/systemd/system-generators/systemd-" + name + "-generator")
	}
}

func (a *assembly) enableUnits() error {
	// logind would wait for graphics drivers that a node does not need.
	if err := a.Root.Put(tree.Symlink(vendorUnits+"/modprobe@drm.service", "/dev/null", Origin)); err != nil {
		return err
	}
	timeUnits, err := a.timeUnits()
	if err != nil {
		return err
	}
	for _, name := range slices.Concat(baseUnits, timeUnits) {
		if u, ok := a.findUnit(name); ok && !u.masked {
			if _, err := a.link(u); err != nil {
				return err
			}
		}
	}
	var faults diag.List
	for i, name := range a.Spec.Services {
		if !slices.Contains(unitTypes, path.Ext(name)) {
			name += ".service"
		}
		if err := a.enable(name); err != nil {
			faults.Add(a.Spec.Places.At("services[%d]", i), err)
		}
	}
	return faults.Err()
}

// timeUnits returns the units of the image's time daemon, which a package may have replaced.
func (a *assembly) timeUnits() (units []string, _ error) {
	for _, e := range a.Root.Under(timeUnitsDir) {
		list, err := a.Root.ReadFile(e.Path)
		if err != nil {
			return nil, err
		}
		for line := range strings.Lines(string(list)) {
			line, _, _ = strings.Cut(line, "#")
			units = append(units, strings.Fields(line)...)
		}
	}
	return units, nil
}

// unit is a unit file, or an instance of one.
type unit struct {
	name, file string
	masked     bool
}

// splitUnit takes getty@tty1.service apart into its template and tty1. Other names have no template.
func splitUnit(name string) (template, instance string) {
	prefix, rest, ok := strings.Cut(name, "@")
	if !ok {
		return "", ""
	}
	return prefix + "@" + path.Ext(name), strings.TrimSuffix(rest, path.Ext(name))
}

func withInstance(name, instance string) string {
	return strings.Replace(name, "@.", "@"+instance+".", 1)
}

func (a *assembly) findUnit(name string) (unit, bool) {
	if strings.Contains(name, "/") {
		return unit{}, false
	}
	template, instance := splitUnit(name)
	for _, base := range []string{name, template} {
		for _, dir := range unitDirs {
			file := dir + "/" + base
			if e, _ := a.Root.Lstat(file); e.Link == "/dev/null" {
				return unit{name: name, masked: true}, true
			}
			if e, ok := a.Root.Stat(file); ok && e.Mode.IsRegular() { // an alias leads to the real name
				return unit{withInstance(path.Base(e.Path), instance), e.Path, e.Content.Size == 0}, true
			}
		}
	}
	return unit{}, false
}

// enable does what `systemctl enable` would.
func (a *assembly) enable(name string) error {
	u, ok := a.findUnit(name)
	switch {
	case !ok:
		hint := diag.Suggest(name, a.unitNames())
		if hint == "" {
			hint = "; add its package to packages, or its file to files"
		}
		return fmt.Errorf("the image has no unit %q%s", name, hint)
	case u.masked:
		return fmt.Errorf("cannot enable %s: it is masked, so drop it from services", name)
	}
	seen := map[string]bool{u.name: true}
	for queue := []unit{u}; len(queue) > 0; queue = queue[1:] {
		install, err := a.link(queue[0])
		if err != nil {
			return err
		}
		if len(install) == 0 && queue[0] == u {
			a.Warnings = append(a.Warnings, fmt.Sprintf("services: %s has no [Install] section, so it starts only when something else asks for it", name))
		}
		for _, other := range install["Also"] {
			if also, ok := a.findUnit(other); ok && !also.masked && !seen[also.name] {
				seen[also.name] = true
				queue = append(queue, also)
			}
		}
	}
	return nil
}

// link makes the links that a unit's [Install] section asks for, and returns the section.
func (a *assembly) link(u unit) (map[string][]string, error) {
	install, err := a.installSection(u)
	if err != nil {
		return nil, err
	}
	template, instance := splitUnit(u.name)
	if template != "" && instance == "" {
		if len(install["DefaultInstance"]) == 0 {
			return nil, fmt.Errorf("%s is a template; name an instance, as in %s", u.name, withInstance(u.name, "NAME"))
		}
		instance = install["DefaultInstance"][len(install["DefaultInstance"])-1]
		u.name = withInstance(u.name, instance)
	}
	stem := strings.TrimSuffix(u.name, path.Ext(u.name))
	prefix, _, _ := strings.Cut(stem, "@")
	expand := strings.NewReplacer("%%", "%", "%i", instance, "%n", u.name, "%N", stem, "%p", prefix).Replace
	for _, values := range install {
		for i := range values {
			values[i] = expand(values[i])
		}
	}
	var links []tree.Entry
	for _, kind := range linkDirs {
		for _, target := range install[kind[0]] {
			links = append(links, tree.Symlink(path.Join(adminUnits, target+kind[1], u.name), u.file, Origin))
		}
	}
	for _, alias := range install["Alias"] {
		links = append(links, tree.Symlink(path.Join(adminUnits, withInstance(alias, instance)), u.file, Origin))
	}
	return install, a.Root.Put(links...)
}

// installSection returns the words of each key in the [Install] sections of a unit and its drop-ins.
func (a *assembly) installSection(u unit) (map[string][]string, error) {
	dropIns := map[string]string{}
	var order []string
	for _, dir := range slices.Backward(unitDirs) {
		for _, owner := range []string{path.Base(u.file), u.name} {
			for _, e := range a.Root.Under(dir + "/" + owner + ".d") {
				if target, _ := a.Root.Stat(e.Path); path.Ext(e.Path) == ".conf" && target.Content.Size > 0 {
					dropIns[path.Base(e.Path)] = e.Path
					order = append(order, path.Base(e.Path))
				}
			}
		}
	}
	files := []string{u.file}
	for _, name := range sortedSet(order) {
		files = append(files, dropIns[name])
	}
	install := map[string][]string{}
	for _, file := range files {
		data, err := a.Root.ReadFile(file)
		if err != nil {
			return nil, err
		}
		parseInstall(string(data), install)
	}
	return install, nil
}

var unitText = strings.NewReplacer("\ufeff", "", "\\\r\n", " ", "\\\n", " ")

func parseInstall(content string, install map[string][]string) {
	var section string
	for line := range strings.Lines(unitText.Replace(content)) {
		line = strings.TrimSpace(line)
		key, value, isPair := strings.Cut(line, "=")
		key = strings.TrimSpace(key)
		switch {
		case strings.HasPrefix(line, "["):
			section = line
		case section != "[Install]" || !isPair || line[0] == '#' || line[0] == ';':
		case strings.TrimSpace(value) == "":
			delete(install, key)
		default:
			install[key] = append(install[key], strings.Fields(value)...)
		}
	}
}

func (a *assembly) unitNames() []string {
	var found []string
	for _, dir := range unitDirs {
		for _, e := range a.Root.Under(dir) {
			if path.Dir(e.Path) == dir && !e.Mode.IsDir() {
				found = append(found, path.Base(e.Path))
			}
		}
	}
	return found
}
