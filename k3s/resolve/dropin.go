package resolve

import (
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"

	"kiln/k3s"
	"kiln/k3s/flags"
	"kiln/k3s/loader"
)

// writeDropins makes one file of each source's requests, and records what k3s will read in it.
func (r *resolver) writeDropins(layers []k3s.Layer, dropins map[string]string) {
	byLayer := map[int][]request{}
	for _, req := range r.requests {
		if req.dropped == "" {
			byLayer[req.layer] = append(byLayer[req.layer], req)
		}
	}
	digits := max(2, len(strconv.Itoa(len(layers))))
	for index, requests := range byLayer {
		source, label := imagePos.File, "image"
		if index > 0 {
			source = layers[index-1].File
			label = slug(source)
		}
		name := fmt.Sprintf("%s%0*d-%s.yaml", k3s.DropinPrefix, digits, index, label)
		via := r.dist.DropinDir() + "/" + name
		values := map[string][]string{}
		for _, req := range requests {
			key, isList := req.Flag.Name, req.Flag.Type == flags.List
			r.entries[via] = append(r.entries[via], loader.Entry{
				Key: key, Append: isList, Items: []loader.Item{{Text: req.Value, At: req.At}}, At: req.At, Via: via,
			})
			if isList {
				key += "+"
			}
			values[key] = append(values[key], req.Value)
		}
		dropins[name] = writeHeader(source, requests) + k3s.Render(values)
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
