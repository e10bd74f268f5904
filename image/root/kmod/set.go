package kmod

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
)

// Lists are the text files that a kernel comes with.
type Lists struct {
	Order, Builtin, BuiltinModinfo string
}

// Set is the modules of one kernel.
type Set struct {
	modules []Module // in the kernel's link order, which decides between two drivers for one device
	byName  map[string]int
	lists   Lists
}

// NewSet gathers modules. Of two with one name, that under updates/ wins, as with depmod.
func NewSet(modules []Module, lists Lists) *Set {
	order := map[string]int{}
	listed := strings.Fields(lists.Order)
	for i, file := range listed {
		order[Name(file)] = i - len(listed) // below zero, so that unlisted modules come last
	}
	chosen := map[string]Module{}
	for _, m := range modules {
		if _, taken := chosen[m.Name]; !taken || strings.HasPrefix(m.Path, "updates/") {
			chosen[m.Name] = m
		}
	}
	s := &Set{byName: map[string]int{}, lists: lists}
	s.modules = slices.SortedFunc(maps.Values(chosen), func(a, b Module) int {
		return cmp.Or(cmp.Compare(order[a.Name], order[b.Name]), strings.Compare(a.Path, b.Path))
	})
	for i, m := range s.modules {
		s.byName[m.Name] = i
	}
	return s
}

// Modules returns the modules that can be loaded. The caller must not change them.
func (s *Set) Modules() []Module { return s.modules }

// Builtin returns the names of the modules that are part of the kernel.
func (s *Set) Builtin() []string {
	names := strings.Fields(s.lists.Builtin)
	for i, file := range names {
		names[i] = Name(file)
	}
	return names
}

// Lookup returns the names of the loadable modules that modprobe would take a name or an alias for.
func (s *Set) Lookup(name string) []string {
	name = normalize(name)
	if _, ok := s.byName[name]; ok {
		return []string{name}
	}
	var names []string
	for _, m := range s.modules {
		if slices.ContainsFunc(m.Aliases, func(pattern string) bool { return matches(pattern, name) }) {
			names = append(names, m.Name)
		}
	}
	return names
}

func matches(pattern, name string) bool {
	if name == "" || pattern[0] != name[0] && !strings.ContainsAny(pattern[:1], "*?[-") {
		return false
	}
	ok, _ := path.Match(normalize(pattern), name) // a bad pattern matches nothing
	return ok
}

// Subset returns the named modules with all that they depend on, if only softly.
func (s *Set) Subset(names []string) *Set {
	var kept []Module
	seen := map[string]bool{}
	for queue := slices.Clone(names); len(queue) > 0; queue = queue[1:] {
		if seen[queue[0]] {
			continue
		}
		seen[queue[0]] = true
		i, ok := s.byName[queue[0]]
		if !ok {
			continue
		}
		m := s.modules[i]
		kept = append(kept, m)
		queue = append(queue, m.Depends...)
		for _, word := range strings.Fields(strings.Join(slices.Concat(m.Softdeps, m.Weakdeps), " ")) {
			if word != "pre:" && word != "post:" {
				queue = append(queue, s.Lookup(word)...)
			}
		}
	}
	return NewSet(kept, s.lists)
}

// needs returns the paths of all that m depends on. Loading them from last to first works.
func (s *Set) needs(m Module) []string {
	var paths []string
	seen := map[string]bool{m.Name: true}
	var visit func(Module)
	visit = func(m Module) {
		for _, name := range m.Depends {
			if i, ok := s.byName[name]; ok && !seen[name] {
				seen[name] = true
				visit(s.modules[i])
				paths = append(paths, s.modules[i].Path)
			}
		}
	}
	visit(m)
	slices.Reverse(paths)
	return paths
}

// normalize turns dashes into underscores, but for those in a range such as [0-9].
func normalize(alias string) string {
	if !strings.Contains(alias, "-") {
		return alias
	}
	text, inRange := []byte(alias), false
	for i, c := range text {
		switch {
		case c == '[' || c == ']':
			inRange = c == '['
		case c == '-' && !inRange:
			text[i] = '_'
		}
	}
	return string(text)
}
