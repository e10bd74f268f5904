package inspect

// Change is an item that differs between two images. Old is nil if it came, and New if it went.
type Change struct {
	Old *Item `json:"old"`
	New *Item `json:"new"`
}

// Diff lists the items that went or changed from one image to the next, and then those that came.
func Diff(from, to *Info) []Change {
	type key struct{ kind, name string }
	index := func(items []Item) map[key]*Item {
		byKey := map[key]*Item{}
		for i, item := range items {
			byKey[key{item.Kind, item.Name}] = &items[i]
		}
		return byKey
	}
	before, after := index(from.Items), index(to.Items)
	changes := []Change{}
	for _, old := range from.Items {
		if now := after[key{old.Kind, old.Name}]; now == nil || *now != old {
			changes = append(changes, Change{&old, now})
		}
	}
	for _, now := range to.Items {
		if before[key{now.Kind, now.Name}] == nil {
			changes = append(changes, Change{nil, &now})
		}
	}
	return changes
}
