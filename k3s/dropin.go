package k3s

import (
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"

	"kiln/k3s/flags"
	"kiln/k3s/loader"
)

// writeDropins makes one file of each source's wishes, and records what k3s will read in it.
func (r *resolver) writeDropins(layers []Layer, dropins map[string]string) {
	byLayer := map[int][]wish{}
	for _, w := range r.wishes {
		if w.dropped == "" {
			byLayer[w.layer] = append(byLayer[w.layer], w)
		}
	}
	digits := max(2, len(strconv.Itoa(len(layers))))
	for index, wishes := range byLayer {
		source, label := imagePos.File, "image"
		if index > 0 {
			source = layers[index-1].File
			label = slug(source)
		}
		name := fmt.Sprintf("%s%0*d-%s.yaml", DropinPrefix, digits, index, label)
		via := DropinDir + "/" + name
		values := map[string][]string{}
		for _, w := range wishes {
			key, isList := w.Flag.Name, w.Flag.Type == flags.List
			r.entries[via] = append(r.entries[via], loader.Entry{
				Key: key, Append: isList, Items: []loader.Item{{Text: w.Value, At: w.At}}, At: w.At, Via: via,
			})
			if isList {
				key += "+"
			}
			values[key] = append(values[key], w.Value)
		}
		dropins[name] = writeHeader(source, wishes) + Render(values)
	}
}

var notSlug = regexp.MustCompile(`[^a-z0-9]+`)

func slug(file string) string {
	base := path.Base(strings.ReplaceAll(strings.ToLower(file), `\`, "/"))
	base = notSlug.ReplaceAllString(strings.TrimSuffix(base, path.Ext(base)), "-")
	if base = strings.Trim(base[:min(len(base), 40)], "-"); base == "" {
		return "config"
	}
	return base
}
