package kmod

import (
	"fmt"
	"strings"
)

// TextIndexes returns, by file name, the indexes that people and simple loaders read.
func (s *Set) TextIndexes() map[string][]byte {
	var dep, alias, softdep, weakdep, symbols, devname []byte
	for _, m := range s.modules {
		dep = fmt.Appendln(dep, s.depLine(m))
		alias = appendLines(alias, "alias %[2]s %[1]s\n", m.Name, m.Aliases)
		softdep = appendLines(softdep, "softdep %s %s\n", m.Name, m.Softdeps)
		weakdep = appendLines(weakdep, "weakdep %s %s\n", m.Name, m.Weakdeps)
		symbols = appendLines(symbols, "alias symbol:%[2]s %[1]s\n", m.Name, m.Symbols)
		devname = append(devname, deviceLine(m)...)
	}
	return map[string][]byte{
		"modules.dep": dep, "modules.alias": alias, "modules.softdep": softdep, "modules.weakdep": weakdep,
		"modules.symbols": symbols, "modules.devname": devname, "modules.builtin": []byte(s.lists.Builtin),
	}
}

// BinaryIndexes returns, by file name, the indexes that modprobe and udev read.
func (s *Set) BinaryIndexes() map[string][]byte {
	var dep, alias, symbols, builtin, builtinAlias trie
	for i, m := range s.modules {
		dep.add(m.Name, s.depLine(m), i)
		for _, a := range m.Aliases {
			alias.add(normalize(a), m.Name, i)
		}
		for _, symbol := range m.Symbols {
			symbols.add("symbol:"+symbol, m.Name, i)
		}
	}
	for _, name := range s.Builtin() {
		builtin.add(name, "", 0)
	}
	for field := range strings.SplitSeq(s.lists.BuiltinModinfo, "\x00") {
		key, value, _ := strings.Cut(field, "=")
		if name, ok := strings.CutSuffix(key, ".alias"); ok {
			builtinAlias.add(normalize(value), name, 0)
		}
	}
	return map[string][]byte{
		"modules.dep.bin": dep.encode(), "modules.alias.bin": alias.encode(), "modules.symbols.bin": symbols.encode(),
		"modules.builtin.bin": builtin.encode(), "modules.builtin.alias.bin": builtinAlias.encode(),
	}
}

func (s *Set) depLine(m Module) string {
	return strings.Join(append([]string{m.Path + ":"}, s.needs(m)...), " ")
}

func appendLines(text []byte, format, name string, values []string) []byte {
	for _, value := range values {
		text = fmt.Appendf(text, format, name, value)
	}
	return text
}

// deviceLine names the device node, if there is one, that loads m when it is opened.
func deviceLine(m Module) string {
	var node, number string
	for _, alias := range m.Aliases {
		if name, ok := strings.CutPrefix(alias, "devname:"); ok {
			node = name
		}
		for _, kind := range []string{"char", "block"} {
			var major, minor int
			if _, err := fmt.Sscanf(alias, kind+"-major-%d-%d", &major, &minor); err == nil {
				number = fmt.Sprintf("%c%d:%d", kind[0], major, minor)
			}
		}
		if node != "" && number != "" {
			return fmt.Sprintf("%s %s %s\n", m.Name, node, number)
		}
	}
	return ""
}
