// Package value reads a cloud-config's YAML leniently: any usual spelling of a key, a lone value for
// a list, and a scalar's literal text. A fault is reported and reading goes on with a zero value.
package value

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"kiln/internal/diag"
	"kiln/internal/yamldoc"
)

// Value is a node with its name and place.
type Value struct {
	// Node is nil for a key that is missing.
	Node *yaml.Node
	// Key is the last key of Path, as the user spelt it.
	Key  string
	Path string
	// At is the place of the key, or of the item in a list.
	At     diag.Pos
	report *Report
	// place maps the lines of a document that is embedded in another.
	place func(line int) diag.Pos
}

func (v Value) child(n *yaml.Node, path string, start *yaml.Node) Value {
	v.Node, v.Path = n, path
	if v.place != nil {
		v.At = v.place(start.Line)
	} else {
		v.At.Line = start.Line
	}
	return v
}

// Embed returns the top of a document that is held in v, with place giving its lines' true places.
func (v Value) Embed(n *yaml.Node, place func(line int) diag.Pos) Value {
	v.place = place
	return v.child(n, "", n)
}

// Errorf reports an error whose sentence starts with the value's name.
func (v Value) Errorf(format string, args ...any) {
	v.report.Errorf(v.At, "%s %s", cmp.Or(v.Path, "the file"), fmt.Sprintf(format, args...))
}

// Warnf reports a warning whose sentence starts with the value's name.
func (v Value) Warnf(format string, args ...any) {
	v.report.Warnf(v.At, "%s %s", cmp.Or(v.Path, "the file"), fmt.Sprintf(format, args...))
}

// Clean runs read, and reports whether it found no error.
func (v Value) Clean(read func()) bool { return v.report.Clean(read) }

// IsNull reports whether the key is missing or was left empty.
func (v Value) IsNull() bool { return yamldoc.IsNull(v.Node) }

// IsMap reports whether v holds keys.
func (v Value) IsMap() bool { return v.Node != nil && v.Node.Kind == yaml.MappingNode }

// IsList reports whether v was written as a list.
func (v Value) IsList() bool { return v.Node != nil && v.Node.Kind == yaml.SequenceNode }

// IsScalar reports whether v is a single value.
func (v Value) IsScalar() bool { return !v.IsNull() && v.Node.Kind == yaml.ScalarNode }

// IsEmpty reports whether v is null, "", [] or {}.
func (v Value) IsEmpty() bool {
	return v.IsNull() || v.Node.Value == "" && len(v.Node.Content) == 0 && !v.swallowed()
}

// swallowed reports whether YAML took the start of the text for a tag or an anchor.
func (v Value) swallowed() bool {
	n := v.Node
	if n == nil || n.Kind != yaml.ScalarNode {
		return false
	}
	return n.Anchor != "" && v.IsNull() || !strings.HasPrefix(n.ShortTag(), "!!")
}

// Text returns a scalar as it was written, so that 0644 and 1e3 stay as they are.
func (v Value) Text() string {
	switch {
	case v.swallowed():
		v.Errorf("starts with ! or &, which mean something in YAML; put it in quotes")
	case v.IsNull():
	case v.IsList():
		v.Errorf("must be one value, not a list")
	case v.IsMap() && v.Node.Style&yaml.FlowStyle != 0:
		v.Errorf("must be one value, but YAML takes braces for a map; fill in the template, or put it in quotes")
	case v.IsMap():
		v.Errorf("must be one value, but YAML takes its colon for the end of a key; " +
			"look for a lost line break, or put it in quotes")
	default:
		return v.Node.Value
	}
	return ""
}

// Word returns Text without the space around it.
func (v Value) Word() string { return strings.TrimSpace(v.Text()) }

// Match returns Word if that is empty or has the given form, which want describes.
// Its message shows the text, so it is not for secrets.
func (v Value) Match(form *regexp.Regexp, want string) string {
	word := v.Word()
	if word != "" && !form.MatchString(word) {
		v.Errorf("must be %s, not %.80q", want, word)
		return ""
	}
	return word
}

// Matching returns Match as a reader.
func Matching(pattern, want string) func(Value) string {
	form := regexp.MustCompile(pattern)
	return func(v Value) string { return v.Match(form, want) }
}

// OneOf returns the choice that v names in any letter case.
func (v Value) OneOf(choices ...string) string {
	word := v.Word()
	i := slices.IndexFunc(choices, func(c string) bool { return strings.EqualFold(c, word) })
	if i >= 0 {
		return choices[i]
	}
	if word != "" {
		v.Errorf("cannot be %.40q%s", word, diag.SuggestOrList(word, choices))
	}
	return ""
}

// Truth returns a boolean in any of YAML's spellings, and whether v is one. It reports nothing.
func (v Value) Truth() (truth, ok bool) {
	if v.IsScalar() {
		switch strings.ToLower(strings.TrimSpace(v.Node.Value)) {
		case "true", "yes", "y", "on", "1":
			return true, true
		case "false", "no", "n", "off", "0":
			return false, true
		}
	}
	return false, false
}

// IsOff reports whether v is empty or false, and so asks for nothing.
func (v Value) IsOff() bool {
	truth, ok := v.Truth()
	return v.IsEmpty() || ok && !truth
}

// Bool returns a boolean.
func (v Value) Bool() bool {
	truth, ok := v.Truth()
	if !ok && !v.IsEmpty() {
		v.Errorf("must be true or false")
	}
	return truth
}

// Int returns a whole number within bounds.
func (v Value) Int(lowest, highest int64) int64 {
	word := v.Word()
	n, err := strconv.ParseInt(word, 10, 64)
	if word != "" && (err != nil || n < lowest || n > highest) {
		v.Errorf("must be a whole number from %d to %d", lowest, highest)
		return 0
	}
	return n
}

// AllItems returns a list's items, empty ones too. A lone value counts as a list of one.
func (v Value) AllItems() []Value {
	if !v.IsList() {
		if v.IsEmpty() {
			return nil
		}
		return []Value{v}
	}
	items := make([]Value, len(v.Node.Content))
	for i, n := range v.Node.Content {
		items[i] = v.child(n, v.Path+"["+strconv.Itoa(i)+"]", n)
	}
	return items
}

// Items returns a list's items that are not empty.
func (v Value) Items() []Value { return slices.DeleteFunc(v.AllItems(), Value.IsEmpty) }

// Words returns a list's items, each split at commas and spaces. It is for names that hold neither.
func (v Value) Words() []Value {
	var words []Value
	for _, item := range v.Items() {
		words = append(words, item.Split(", \t\r\n")...)
	}
	return words
}

// Lines returns the lines of a scalar that are not empty.
func (v Value) Lines() []Value { return v.Split("\r\n") }

// Split returns the pieces of a scalar between any of the separators.
func (v Value) Split(separators string) []Value {
	var pieces []Value
	for piece := range strings.FieldsFuncSeq(v.Text(), func(r rune) bool { return strings.ContainsRune(separators, r) }) {
		if !v.Afford(1) {
			return nil
		}
		pieces = append(pieces, v.WithText(piece))
	}
	return pieces
}

// Afford counts values that are read out of v's text, and refuses those past the limit.
func (v Value) Afford(count int) bool {
	if v.report.pieces += count; v.report.pieces > MaxValues {
		v.Errorf("is past the limit of %d values", MaxValues)
		return false
	}
	return true
}

// WithText returns a value of the same name and place that holds text.
func (v Value) WithText(text string) Value {
	v.Node = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	return v
}

// Each returns what read makes of each value, less the empty results.
func Each(values []Value, read func(Value) string) []string {
	var texts []string
	for _, v := range values {
		if text := read(v); text != "" {
			texts = append(texts, text)
		}
	}
	return texts
}

// EachWord returns a reader of a list of names, which read takes one by one.
func EachWord(read func(Value) string) func(Value) []string {
	return func(v Value) []string { return Each(v.Words(), read) }
}

// Distinct returns the items of lists in order, without repeats.
func Distinct(lists ...[]string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Concat(lists...), func(item string) bool {
		repeated := seen[item]
		seen[item] = true
		return repeated
	})
}

// Mentions reports whether any key or value in v has the form.
func (v Value) Mentions(form *regexp.Regexp) bool {
	below := func(child *yaml.Node) bool { return Value{Node: child}.Mentions(form) }
	return v.Node != nil && (form.MatchString(v.Node.Value) || slices.ContainsFunc(v.Node.Content, below))
}
