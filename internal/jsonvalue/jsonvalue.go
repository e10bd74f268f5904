// Package jsonvalue reads decoded JSON that has no Go type, such as a Kubernetes object of any kind.
package jsonvalue

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Get returns the value under a path of keys, or nil.
func Get(value any, keys ...string) any {
	for _, key := range keys {
		parent, _ := value.(map[string]any)
		value = parent[key]
	}
	return value
}

// Text returns the string under a path of keys, or "".
func Text(value any, keys ...string) string {
	text, _ := Get(value, keys...).(string)
	return text
}

// Object is a JSON object.
type Object map[string]any

// Get returns the value under a path of keys, or nil.
func (o Object) Get(keys ...string) any { return Get(map[string]any(o), keys...) }

// Text returns the string under a path of keys, or "".
func (o Object) Text(keys ...string) string { return Text(map[string]any(o), keys...) }

// Map returns the object under a path of keys, or nil.
func (o Object) Map(keys ...string) map[string]any {
	fields, _ := o.Get(keys...).(map[string]any)
	return fields
}

// Items returns the objects in the list under a path of keys.
func (o Object) Items(keys ...string) []Object {
	list, _ := o.Get(keys...).([]any)
	items := make([]Object, len(list))
	for i, item := range list {
		items[i], _ = item.(map[string]any)
	}
	return items
}

// Differences returns, in order, the paths at which two values differ. Lists of one length are
// compared item by item, and an index is a step such as "[0]".
func Differences(a, b any) [][]string {
	var found [][]string
	below := func(step string, a, b any) {
		for _, path := range Differences(a, b) {
			found = append(found, append([]string{step}, path...))
		}
	}
	mapA, isMapA := a.(map[string]any)
	mapB, isMapB := b.(map[string]any)
	listA, _ := a.([]any)
	listB, _ := b.([]any)
	switch {
	case isMapA && isMapB:
		keys := slices.AppendSeq(slices.Collect(maps.Keys(mapA)), maps.Keys(mapB))
		slices.Sort(keys)
		for _, key := range slices.Compact(keys) {
			below(key, mapA[key], mapB[key])
		}
	case len(listA) > 0 && len(listA) == len(listB):
		for i := range listA {
			below("["+strconv.Itoa(i)+"]", listA[i], listB[i])
		}
	case !reflect.DeepEqual(a, b):
		found = [][]string{nil}
	}
	return found
}

// Dotted writes a path like spec.containers[0].image.
func Dotted(path []string) string { return strings.ReplaceAll(strings.Join(path, "."), ".[", "[") }
