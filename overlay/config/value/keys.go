package value

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/internal/yamldoc"
)

// Keys gives the reader of each key of a map.
type Keys map[string]func(Value)

// Entries returns a map's values, empty ones too.
func (v Value) Entries() []Value {
	if !v.IsMap() && !v.IsEmpty() {
		v.Errorf("must be a set of `key: value` lines, with a space after each colon")
	}
	fields := yamldoc.Fields(v.Node)
	entries := make([]Value, len(fields))
	for i, f := range fields {
		name := f.Key.Value
		if stem, glued := Stem(name); glued && yamldoc.IsNull(f.Value) {
			name = stem + hidden
		}
		entries[i] = v.child(f.Value, v.pathOf(name), f.Key)
		entries[i].Key = f.Key.Value
	}
	return entries
}

func (v Value) pathOf(key string) string {
	return strings.TrimPrefix(fmt.Sprintf("%s.%.60s", v.Path, key), ".")
}

// hidden stands for text that may be a secret.
const hidden = "…"

// Stem returns what comes before a value that was typed into a key, as in token:abc, and whether there is one.
func Stem(key string) (stem string, glued bool) {
	if i := strings.IndexAny(key, ":= \t"); i >= 0 {
		return key[:i], true
	}
	return key, false
}

// keyWords are words such as keys are made of. Random text seldom is.
var keyWords = regexp.MustCompile(`^-{0,2}(?:(?:[A-Z]?[a-z]{1,20}|[A-Z]{1,12})(?:\d{1,2}[A-Za-z]{0,3})?[-_.+/]?){1,6}$`)

// shown returns as much of an unknown key as cannot be a secret. A key with no value may itself be
// a value, or what came after a comma in one.
func (k Keys) shown(entry Value) string {
	switch stem, glued := Stem(entry.Key); {
	case glued && k.Find(stem) != "":
		return stem + hidden
	case !entry.IsNull() && len(entry.Key) <= 40 && keyWords.MatchString(entry.Key):
		return entry.Key
	}
	return hidden
}

// Get returns the last value of a key in any spelling. It reports nothing.
func (v Value) Get(key string) Value {
	found := v
	found.Node, found.Key, found.Path = nil, key, strings.TrimPrefix(v.Path+"."+key, ".")
	key = yamldoc.Fold(key)
	for _, f := range yamldoc.Fields(v.Node) {
		if yamldoc.Fold(f.Key.Value) == key {
			found = found.child(f.Value, found.Path, f.Key)
		}
	}
	return found
}

// Read gives each value that is not null to its reader, and warns of keys that have none.
func (v Value) Read(keys Keys) { v.ReadWithHint(keys, keys.Suggest) }

// ReadWithHint is Read with hint supplying the end of the warning about an unknown key.
func (v Value) ReadWithHint(keys Keys, hint func(Value) string) {
	seen, unknown := map[string]diag.Pos{}, 0
	for _, entry := range v.Entries() {
		if unknown > maxDiagnostics {
			v.Errorf("has more than %d unknown keys, so the rest is not read", maxDiagnostics)
			return
		}
		name := keys.Find(entry.Key)
		if name == "" {
			unknown++
			entry.Path = v.pathOf(keys.shown(entry))
			if ending := hint(entry); !entry.holdsAnchor() {
				v.report.Warnf(entry.At, "unknown key %q is ignored%s", entry.Path, ending)
			}
			continue
		}
		if entry.IsNull() && !entry.swallowed() {
			continue
		}
		if first, repeated := seen[entry.Key]; repeated {
			entry.Warnf("is also on line %d; lists and maps add up and a later value wins, but write it once", first.Line)
		}
		seen[entry.Key] = entry.At
		keys[name](entry)
	}
}

// ReadKnown is Read for a map of which only some keys matter. It says nothing of the others.
func (v Value) ReadKnown(keys Keys) {
	for _, entry := range v.Entries() {
		if name := keys.Find(entry.Key); name != "" && !entry.IsNull() {
			keys[name](entry)
		}
	}
}

// holdsAnchor recognises the x- keys under which people keep what they refer to elsewhere.
func (v Value) holdsAnchor() bool { return v.Node.Anchor != "" && strings.HasPrefix(v.Key, "x-") }

// Find returns the key that word spells, whatever its case, separators and plural, or "".
func (k Keys) Find(word string) string {
	if _, ok := k[word]; ok {
		return word
	}
	if len(word) > 64 {
		return ""
	}
	word, near := yamldoc.Fold(word), ""
	for name := range k {
		switch folded := yamldoc.Fold(name); {
		case folded == word:
			return name
		case (folded == word+"s" || folded == word+"es" || folded+"s" == word) && name > near:
			near = name
		}
	}
	return near
}

// Suggest is the usual hint: the known key that is nearest to the entry's.
func (k Keys) Suggest(entry Value) string {
	if entry.report.Full() {
		return ""
	}
	if stem, glued := Stem(entry.Key); glued && k.Find(stem) != "" {
		return "; write a colon and a space after " + stem
	}
	return diag.Suggest(entry.Key, slices.Sorted(maps.Keys(k)))
}

// With returns k with the keys of others added.
func (k Keys) With(others ...Keys) Keys {
	for _, other := range others {
		maps.Copy(k, other)
	}
	return k
}

// Skip reads a key that asks for what kiln does anyway, or that was read with Get.
func Skip(Value) {}

// Unsupported returns a reader that warns with advice, unless the key is empty or false.
func Unsupported(advice string) func(Value) {
	return func(v Value) {
		if !v.IsOff() {
			v.Warnf("is ignored; %s", advice)
		}
	}
}

// EachItem returns a reader that gives read the items of a list that are not empty.
func EachItem(read func(Value)) func(Value) {
	return func(v Value) {
		for _, item := range v.Items() {
			read(item)
		}
	}
}

// Into returns a reader that stores what read gives, unless the value is empty or at fault.
func Into[T any](target *T, read func(Value) T) func(Value) {
	return func(v Value) {
		var result T
		if v.Clean(func() { result = read(v) }) && (!v.IsEmpty() || v.IsList()) {
			*target = result
		}
	}
}
