//go:build linux

package kernel

import (
	"io/fs"
	"path"
	"slices"
	"strings"
)

// moduleIndex is the text indexes of a folder of kernel modules.
type moduleIndex struct {
	files map[string]string
	// needs lists the modules, or aliases of them, to load before a module.
	needs   map[string][]string
	aliases []alias
}

type alias struct {
	// prefix is the pattern up to its first wildcard, and rules out most aliases cheaply.
	pattern, prefix, module string
}

func readModuleIndex(dir fs.FS) (*moduleIndex, error) {
	x := &moduleIndex{files: map[string]string{}, needs: map[string][]string{}}
	deps, err := fs.ReadFile(dir, "modules.dep")
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(deps)) {
		if file, rest, ok := strings.Cut(line, ":"); ok {
			name := moduleName(file)
			x.files[name] = file
			for dep := range strings.FieldsSeq(rest) {
				x.needs[name] = append(x.needs[name], moduleName(dep))
			}
		}
	}
	for _, f := range indexLines(dir, "modules.alias", "alias") {
		pattern := hideSlashes(f[0])
		prefix := pattern[:strings.IndexAny(pattern+"*", `*?[\`)]
		x.aliases = append(x.aliases, alias{pattern: pattern, prefix: prefix, module: moduleName(f[1])})
	}
	for _, f := range indexLines(dir, "modules.softdep", "softdep") {
		name, before := moduleName(f[0]), false
		for _, word := range f[1:] {
			if strings.HasSuffix(word, ":") {
				before = word == "pre:"
			} else if before {
				x.needs[name] = append(x.needs[name], word)
			}
		}
	}
	return x, nil
}

// indexLines returns the words after the keyword on each line of an index, which may be absent.
func indexLines(dir fs.FS, file, keyword string) (lines [][]string) {
	text, _ := fs.ReadFile(dir, file)
	for line := range strings.Lines(string(text)) {
		if f := strings.Fields(line); len(f) >= 3 && f[0] == keyword {
			lines = append(lines, f[1:])
		}
	}
	return lines
}

func moduleName(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

// hideSlashes is for path.Match, to which a slash is special. In an alias it is not.
func hideSlashes(s string) string { return strings.ReplaceAll(s, "/", "|") }

// lookUp returns the modules that answer to a module's name or a device's alias.
func (x *moduleIndex) lookUp(name string) (modules []string) {
	if plain := strings.ReplaceAll(name, "-", "_"); x.files[plain] != "" {
		return []string{plain}
	}
	name = hideSlashes(name)
	for _, a := range x.aliases {
		if !strings.HasPrefix(name, a.prefix) {
			continue
		}
		if ok, _ := path.Match(a.pattern, name); ok && x.files[a.module] != "" && !slices.Contains(modules, a.module) {
			modules = append(modules, a.module)
		}
	}
	return modules
}

// loadOrder returns the modules to load for a name, each after those that it needs. It leaves out
// the modules in done, and adds the others to it.
func (x *moduleIndex) loadOrder(name string, done map[string]bool) (order []string) {
	for _, module := range x.lookUp(name) {
		if done[module] {
			continue
		}
		done[module] = true
		for _, need := range x.needs[module] {
			order = append(order, x.loadOrder(need, done)...)
		}
		order = append(order, module)
	}
	return order
}

// moduleParameters returns what the kernel's command line sets for a module. The kernel applies
// that only to modules that are built in.
func moduleParameters(cmdline, module string) string {
	var params []string
	for arg := range strings.FieldsSeq(cmdline) {
		if owner, param, ok := strings.Cut(arg, "."); ok && strings.ReplaceAll(owner, "-", "_") == module {
			params = append(params, param)
		}
	}
	return strings.Join(params, " ")
}

// blacklisted returns the modules that the kernel's command line tells modprobe to pass over.
func blacklisted(cmdline string) map[string]bool {
	modules := map[string]bool{}
	for arg := range strings.FieldsSeq(cmdline) {
		if list, ok := strings.CutPrefix(arg, "modprobe.blacklist="); ok {
			for name := range strings.SplitSeq(list, ",") {
				modules[moduleName(name)] = true
			}
		}
	}
	return modules
}
