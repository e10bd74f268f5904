// Package units does the work of `systemctl enable` in a root that is not running.
package units

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"kiln/image/root/tree"
	"kiln/internal/diag"
)

// Where the admin's units and links lie, and where those of packages.
const (
	AdminDir  = "/etc/systemd/system"
	VendorDir = "/usr/lib/systemd/system"
)

// unitDirs are where units are found, strongest first.
var unitDirs = []string{AdminDir, "/usr/local/lib/systemd/system", VendorDir}

// linkDirs maps keys of [Install] to the ending of the folders that get a link.
var linkDirs = [][2]string{{"WantedBy", ".wants"}, {"RequiredBy", ".requires"}, {"UpheldBy", ".upholds"}}

var unitTypes = strings.Fields(".service .socket .timer .target .mount .automount .path .swap .slice")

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

func findUnit(root *tree.Tree, name string) (unit, bool) {
	if strings.Contains(name, "/") {
		return unit{}, false
	}
	template, instance := splitUnit(name)
	for _, base := range []string{name, template} {
		for _, dir := range unitDirs {
			file := dir + "/" + base
			if e, _ := root.Lstat(file); e.Link == "/dev/null" {
				return unit{name: name, masked: true}, true
			}
			if e, ok := root.Stat(file); ok && e.Mode.IsRegular() { // an alias leads to the real name
				return unit{withInstance(path.Base(e.Path), instance), e.Path, e.Content.Size == 0}, true
			}
		}
	}
	return unit{}, false
}

// EnableAlone enables a unit, if it is there and not masked, without those that it names in Also.
func EnableAlone(root *tree.Tree, name string) (err error) {
	if u, ok := findUnit(root, name); ok && !u.masked {
		_, err = link(root, u)
	}
	return err
}

// Enable does what `systemctl enable` would. It warns of a unit for which that is nothing.
func Enable(root *tree.Tree, name string) (warning string, _ error) {
	if !slices.Contains(unitTypes, path.Ext(name)) {
		name += ".service"
	}
	u, ok := findUnit(root, name)
	switch {
	case !ok:
		hint := diag.Suggest(name, unitNames(root))
		if hint == "" {
			hint = "; add its package to packages, or its file to files"
		}
		return "", fmt.Errorf("the image has no unit %q%s", name, hint)
	case u.masked:
		return "", fmt.Errorf("cannot enable %s: it is masked, so drop it from services", name)
	}
	seen := map[string]bool{u.name: true}
	for queue := []unit{u}; len(queue) > 0; queue = queue[1:] {
		install, err := link(root, queue[0])
		if err != nil {
			return "", err
		}
		if len(install) == 0 && queue[0] == u {
			warning = name + " has no [Install] section, so it starts only when something else asks for it"
		}
		for _, other := range install["Also"] {
			if also, ok := findUnit(root, other); ok && !also.masked && !seen[also.name] {
				seen[also.name] = true
				queue = append(queue, also)
			}
		}
	}
	return warning, nil
}

// link makes the links that a unit's [Install] section asks for, and returns the section.
func link(root *tree.Tree, u unit) (map[string][]string, error) {
	install, err := installSection(root, u)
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
			links = append(links, tree.Symlink(path.Join(AdminDir, target+kind[1], u.name), u.file, tree.Own))
		}
	}
	for _, alias := range install["Alias"] {
		links = append(links, tree.Symlink(path.Join(AdminDir, withInstance(alias, instance)), u.file, tree.Own))
	}
	return install, root.Put(links...)
}

// installSection returns the words of each key in the [Install] sections of a unit and its drop-ins.
func installSection(root *tree.Tree, u unit) (map[string][]string, error) {
	dropIns := map[string]string{}
	for _, dir := range slices.Backward(unitDirs) {
		for _, owner := range []string{path.Base(u.file), u.name} {
			for _, e := range root.Under(dir + "/" + owner + ".d") {
				if target, _ := root.Stat(e.Path); path.Ext(e.Path) == ".conf" && target.Content.Size > 0 {
					dropIns[path.Base(e.Path)] = e.Path
				}
			}
		}
	}
	files := []string{u.file}
	for _, name := range slices.Sorted(maps.Keys(dropIns)) {
		files = append(files, dropIns[name])
	}
	install := map[string][]string{}
	for _, file := range files {
		data, err := root.ReadFile(file)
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

func unitNames(root *tree.Tree) []string {
	var found []string
	for _, dir := range unitDirs {
		for _, e := range root.Under(dir) {
			if path.Dir(e.Path) == dir && !e.Mode.IsDir() {
				found = append(found, path.Base(e.Path))
			}
		}
	}
	return found
}
