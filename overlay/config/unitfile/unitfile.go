// Package unitfile writes files in systemd's syntax.
package unitfile

import (
	"maps"
	"slices"
	"strings"
	"unicode"
)

// Options are the settings of one section. A list is one value, with spaces between its items.
type Options map[string]string

// File is a file being written.
type File struct{ text []byte }

// Section adds a section with its options in order of name. Empty options, and a section that
// has no others, are left out.
func (f *File) Section(name string, options Options) *File {
	header := "\n[" + name + "]\n"
	for _, key := range slices.Sorted(maps.Keys(options)) {
		if options[key] != "" {
			f.text = append(f.text, header+key+"="+oneLine(options[key])+"\n"...)
			header = ""
		}
	}
	return f
}

// Bytes returns the file's content.
func (f *File) Bytes() []byte { return append([]byte(Header), f.text...) }

// Header starts each file that is generated from a config.
const Header = "# Written by kiln from the node's config. Edits are lost.\n"

// IsLine reports whether text stays on its own line in a file of this kind.
func IsLine(text string) bool { return text == oneLine(text) }

// oneLine is the last guard against a value that would start or swallow a line. Callers refuse those first.
func oneLine(text string) string {
	return strings.TrimRight(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\t' {
			return ' '
		}
		return r
	}, text), "\\ \t")
}

// Literal escapes the specifiers that systemd expands in a unit's values.
func Literal(text string) string { return strings.ReplaceAll(text, "%", "%%") }
