package inspect

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"kiln/image/disk"
	"kiln/image/disk/built"
	"kiln/internal/jsonvalue"
	"kiln/internal/layout"
	"kiln/overlay/config"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/preview"
)

// configItems describes an image's baked config: the file, and each setting in which it departs from the defaults.
func configItems(image *disk.Image) ([]Item, error) {
	baked, err := built.BakedConfig(image)
	if baked == nil || err != nil {
		return nil, err
	}
	defaults, err := settingsOf(config.Translate(nil, image.Manifest))
	if err != nil {
		return nil, err
	}
	found, err := settingsOf(config.Translate(baked, image.Manifest))
	items := []Item{{Kind: "config", Name: layout.BakedConfig, hidden: sha256.Sum256(baked[0].Data)}}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		if found[name] != defaults[name] {
			items = append(items, Item{Kind: "config", Name: name, Value: found[name]})
		}
	}
	return items, err
}

// settings are the masked values of kiln translate --json, by dotted path.
type settings map[string]string

func settingsOf(p *plan.Plan) (settings, error) {
	var summary map[string]any
	text, err := json.Marshal(preview.Of(p, false))
	if err == nil {
		err = json.Unmarshal(text, &summary)
	}
	s := settings{}
	for key, value := range summary {
		// These repeat other keys, or depend on the rest of a node's config.
		if !slices.Contains([]string{"args", "dropins", "diagnostics", "k3sWaits"}, key) {
			s.add(key, value)
		}
	}
	return s, err
}

func (s settings) add(name string, value any) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for key, member := range value {
			if !slices.Contains([]string{"file", "line", "size"}, key) {
				s.add(name+"."+key, member)
			}
		}
	case []any:
		for i, item := range value {
			if _, isObject := item.(map[string]any); !isObject {
				s.add(name, item)
				continue
			}
			// Users, files and mounts keep their names when others come and go.
			label := cmp.Or(jsonvalue.Text(item, "name"), jsonvalue.Text(item, "path"), strconv.Itoa(i))
			s.add(name+"["+label+"]", item)
		}
	default:
		s[name] = strings.TrimPrefix(fmt.Sprint(s[name], ", ", value), ", ")
	}
}
