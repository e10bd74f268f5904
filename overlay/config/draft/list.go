package draft

import (
	"strings"

	"kiln/internal/diag"
	"kiln/k3s"
	"kiln/overlay/config/value"
)

// List is a list that a later part replaces whole, and that one part may add to.
type List[T any] struct {
	Items []T
	From  *Part
	At    diag.Pos
}

// Set gives the list the items that v holds in the part from.
func (l *List[T]) Set(from *Part, v value.Value, items []T) {
	if l.From != from && !from.Appends {
		l.Items = nil
	}
	l.Items, l.From, l.At = append(l.Items, items...), from, v.At
}

// Into returns a reader that sets l. A list of which nothing could be read leaves the earlier one in force.
func Into[T any](d *Draft, l *List[T], read func(value.Value) []T) func(value.Value) {
	return func(v value.Value) {
		if items := read(v); len(items) > 0 || v.IsList() && v.IsEmpty() {
			l.Set(d.Part, v, items)
		}
	}
}

// Entry returns the value of a key, which it adds if need be.
func Entry[K comparable, V any](m *map[K]*V, key K) *V {
	if *m == nil {
		*m = map[K]*V{}
	}
	if (*m)[key] == nil {
		(*m)[key] = new(V)
	}
	return (*m)[key]
}

// Pairs reads a map, or a list of NAME=value items or of small maps.
func Pairs(v value.Value) []k3s.Pair {
	var list []k3s.Pair
	for _, item := range v.Items() {
		if item.IsMap() {
			for _, entry := range item.Entries() {
				list = append(list, k3s.Pair{Key: entry.Key, Value: entry.Text(), At: entry.At})
			}
			continue
		}
		key, text, ok := strings.Cut(item.Text(), "=")
		if !ok || !v.IsList() && strings.ContainsAny(text, " \n") {
			item.Errorf("must be `name: value` lines, with a space after each colon")
			continue
		}
		list = append(list, k3s.Pair{Key: key, Value: text, At: item.At})
	}
	return list
}
