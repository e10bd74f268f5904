package image

import (
	"time"

	"kiln/image/input/cache"
)

// CacheUse sums up entries of the cache.
type CacheUse struct {
	Dir   string      `json:"dir"`
	Kinds []CacheKind `json:"kinds"`
	Size  int64       `json:"size"`
}

// CacheKind is the entries of one kind.
type CacheKind struct {
	Kind    string `json:"kind"`
	Entries int    `json:"entries"`
	Size    int64  `json:"size"`
}

// Cache returns what the cache holds.
func Cache() (CacheUse, error) {
	return sumCache(func(cache.Entry) (bool, error) { return true, nil })
}

// PruneCache removes what no build has used for a time, and returns what that was.
func PruneCache(unusedFor time.Duration) (CacheUse, error) {
	return sumCache(func(e cache.Entry) (bool, error) {
		if unusedFor > 0 && time.Since(e.Used) < unusedFor {
			return false, nil
		}
		return true, e.Remove()
	})
}

func sumCache(counts func(cache.Entry) (bool, error)) (CacheUse, error) {
	c, err := cache.Open("")
	if err != nil {
		return CacheUse{}, err
	}
	use := CacheUse{Dir: c.Dir(), Kinds: []CacheKind{}}
	entries, err := c.Entries()
	for _, e := range entries {
		if ok, err := counts(e); err != nil {
			return use, err
		} else if !ok {
			continue
		}
		if len(use.Kinds) == 0 || use.Kinds[len(use.Kinds)-1].Kind != e.Kind {
			use.Kinds = append(use.Kinds, CacheKind{Kind: e.Kind})
		}
		kind := &use.Kinds[len(use.Kinds)-1]
		kind.Entries, kind.Size, use.Size = kind.Entries+1, kind.Size+e.Size, use.Size+e.Size
	}
	return use, err
}
