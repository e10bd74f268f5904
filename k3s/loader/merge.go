package loader

import (
	"path"
	"slices"
	"strings"
)

// Key is one key after all files are read.
type Key struct {
	Name string
	// Live are the entries whose items become arguments, in order.
	Live []Entry
	// Lost are the entries that a later one replaced.
	Lost []Loss
}

// Loss is an entry and the one that replaced it.
type Loss struct {
	Entry
	By Entry
}

// Merge applies entries in the order that k3s reads them. Keys come in order of first appearance.
func Merge(entries []Entry) []*Key {
	var keys []*Key
	byName := map[string]*Key{}
	for _, e := range entries {
		key := byName[e.Key]
		if key == nil {
			key = &Key{Name: e.Key}
			byName[e.Key], keys = key, append(keys, key)
		}
		if !e.Append || key.Live == nil {
			for _, old := range key.Live {
				key.Lost = append(key.Lost, Loss{old, e})
			}
			key.Live = []Entry{e}
			continue
		}
		if key.Live[0].Null {
			key.Live[0].Items = nil
		}
		if !e.Null {
			key.Live = append(key.Live, e)
		}
	}
	return keys
}

// IsDropin reports whether k3s reads a file of this name in its drop-in folder.
func IsDropin(name string) bool {
	ext := strings.ToLower(path.Ext(name))
	return ext == ".yaml" || ext == ".yml"
}

// NameAfter returns the name of a drop-in that k3s would read after all of names.
func NameAfter(names []string) string {
	last := slices.Max(append([]string{""}, names...))
	for _, name := range []string{"90-local.yaml", "99-local.yaml", "zz-local.yaml"} {
		if name > last {
			return name
		}
	}
	return strings.TrimSuffix(last, path.Ext(last)) + "_local.yaml"
}
