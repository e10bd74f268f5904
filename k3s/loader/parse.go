// Package loader is a model of how k3s and RKE2 read config.yaml and its drop-ins, which also
// remembers where each value came from. Tests hold it against k3s's own parser.
package loader

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	yaml2 "go.yaml.in/yaml/v2"
	"go.yaml.in/yaml/v3"

	"kiln/internal/diag"
	"kiln/internal/yamldoc"
)

// MaxValues bounds the work for one file.
const MaxValues = 10_000

// Item is one value, as k3s prints it into an argument.
type Item struct {
	Text string
	At   diag.Pos
	// Retyped marks a value whose text YAML changed, as 0644 becomes 420.
	Retyped bool
	// Nested marks a mapping or list that stands where text should.
	Nested bool
}

// Entry is one key of one file.
type Entry struct {
	Key    string
	Append bool
	Items  []Item
	// Null marks an empty value, which is one empty item alone but none when joined to a list.
	Null bool
	At   diag.Pos
	// Via is the file that k3s reads it from, which for generated files is not At's.
	Via string
}

// Parse reads one config file. Locate turns its line numbers into places for messages.
func Parse(via string, data []byte, locate func(line int) diag.Pos, found *diag.List) []Entry {
	// This reading gives lines and enforces the size limits. The values must come from YAML 1.1.
	roots, err := yamldoc.Parse(via, firstDocument(data, locate, found))
	if err != nil {
		fault := diag.At(diag.Pos{}, err)
		found.Errorf(locate(fault.Line), "k3s's config file %s", fault.Message)
		return nil
	}
	var pairs yaml2.MapSlice
	if err := yaml2.Unmarshal(data, &pairs); err != nil {
		// The library's message may quote a value.
		found.Errorf(locate(errorLine(err)), "k3s cannot read this file; "+
			"write it in UTF-8, as one mapping of flag names to values")
		return nil
	}
	fields := ownFields(roots, locate, found)
	var entries []Entry
	count := 0
	for i, pair := range pairs {
		key, value := &yaml.Node{}, &yaml.Node{}
		if len(fields) == 2*len(pairs) {
			key, value = fields[2*i], fields[2*i+1]
		}
		e := Entry{At: locate(key.Line), Via: via, Null: pair.Value == nil}
		e.Key, e.Append = strings.CutSuffix(text(pair.Key), "+")
		e.Items = items(pair.Value, key.Line, value, locate)
		for _, it := range e.Items {
			count += strings.Count(it.Text, ",")
		}
		if count += max(1, len(e.Items)); count > MaxValues {
			found.Errorf(e.At, "k3s's config file holds more than the limit of %d values", MaxValues)
			return nil
		}
		entries = append(entries, e)
	}
	return entries
}

var (
	documentMark = regexp.MustCompile(`^(---|\.\.\.)(\s|$)`)
	lineInError  = regexp.MustCompile(`line (\d+)`)
)

// firstDocument cuts off what k3s never reads.
func firstDocument(data []byte, locate func(int) diag.Pos, found *diag.List) []byte {
	offset, number, end, begun := 0, 0, -1, false
	for line := range strings.Lines(string(data)) {
		number++
		content := strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
		switch {
		case documentMark.MatchString(line) && begun:
			if end < 0 {
				end = offset
			}
		case content == "" || content[0] == '#' || content[0] == '%':
		case end >= 0:
			found.Warnf(locate(number), "k3s reads only a file's first YAML document; remove the --- above this line")
			return data[:end]
		default:
			begun = true
		}
		offset += len(line)
	}
	return data
}

func errorLine(err error) int {
	if m := lineInError.FindStringSubmatch(err.Error()); m != nil {
		line, _ := strconv.Atoi(m[1])
		return line
	}
	return 0
}

// ownFields returns the keys and values of the top mapping, in turn, without merges.
func ownFields(roots []*yaml.Node, locate func(int) diag.Pos, found *diag.List) []*yaml.Node {
	if len(roots) == 0 || roots[0].Kind != yaml.MappingNode {
		return nil
	}
	var fields []*yaml.Node
	for content := roots[0].Content; len(content) >= 2; content = content[2:] {
		if content[0].ShortTag() == "!!merge" {
			found.Warnf(locate(content[0].Line), "k3s drops what << merges into the top of its config; write the keys out")
			continue
		}
		fields = append(fields, content[:2]...)
	}
	return fields
}

func items(value any, keyLine int, node *yaml.Node, locate func(int) diag.Pos) []Item {
	list, ok := value.([]any)
	if !ok {
		return []Item{item(value, node, locate(keyLine))}
	}
	result := make([]Item, len(list))
	for i, v := range list {
		child := &yaml.Node{Line: keyLine}
		if i < len(node.Content) {
			child = node.Content[i]
		}
		result[i] = item(v, child, locate(child.Line))
	}
	return result
}

func item(value any, node *yaml.Node, at diag.Pos) Item {
	it := Item{Text: text(value), At: at, Nested: len(node.Content) > 0}
	it.Retyped = node.Kind == yaml.ScalarNode && node.Style == 0 && value != nil && it.Text != node.Value
	return it
}

// text prints a parsed value as k3s does.
func text(value any) string {
	if t, ok := value.(time.Time); ok {
		return t.Format(time.RFC3339)
	}
	if list, ok := value.([]any); ok {
		if value = nil; len(list) > 0 {
			value = list[0]
		}
	}
	if value == nil {
		return ""
	}
	return strings.TrimSpace(fmt.Sprint(value))
}
