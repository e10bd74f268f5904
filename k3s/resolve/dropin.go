package resolve

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"kiln/internal/diag"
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

// A drop-in's first two lines name its source and the line there of each value, so that the files
// of a node alone lead back to what the user wrote.
var header = regexp.MustCompile(`^# kiln writes this file from (.+)\. Edits are lost\.\n(?:# Lines there: (.*)\n)?`)

func writeHeader(source string, requests []request) string {
	text := "# kiln writes this file from " + diag.Printable(source) + ". Edits are lost.\n"
	lines := map[string][]string{}
	for _, req := range requests {
		if req.At.File == source && req.At.Line > 0 {
			lines[req.Flag.Name] = append(lines[req.Flag.Name], strconv.Itoa(req.At.Line))
		}
	}
	if len(lines) == 0 {
		return text
	}
	var keys []string
	for _, key := range slices.Sorted(maps.Keys(lines)) {
		keys = append(keys, key+" "+strings.Join(lines[key], " "))
	}
	return fmt.Sprintf("%s# Lines there: %s\n", text, strings.Join(keys, ", "))
}

// traceBack gives the entries of a drop-in that kiln wrote the places that they came from.
func traceBack(f k3s.File, entries []loader.Entry) []loader.Entry {
	match := header.FindSubmatch(f.Data)
	if match == nil || !strings.HasPrefix(path.Base(f.Path), k3s.DropinPrefix) {
		return entries
	}
	lines := map[string][]string{}
	for item := range strings.SplitSeq(string(match[2]), ", ") {
		key, numbers, _ := strings.Cut(item, " ")
		lines[key] = strings.Fields(numbers)
	}
	var traced []loader.Entry
	for _, e := range entries {
		// Each item becomes an entry, as each has a place of its own.
		for i, item := range e.Items {
			item.At = diag.Pos{File: string(match[1])}
			if len(lines[e.Key]) == len(e.Items) {
				item.At.Line, _ = strconv.Atoi(lines[e.Key][i])
			}
			traced = append(traced, loader.Entry{
				Key: e.Key, Append: e.Append || i > 0, Items: []loader.Item{item}, At: item.At, Via: e.Via,
			})
		}
	}
	return traced
}
