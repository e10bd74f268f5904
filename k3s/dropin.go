package k3s

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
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
		dropins[name] = writeHeader(source, wishes) + render(values)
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

// render writes a config file in which keys that end in + are lists. Go's quoting is also YAML's,
// and keeps k3s from reading 0644 as a number.
func render(values map[string][]string) string {
	var b strings.Builder
	for _, key := range slices.Sorted(maps.Keys(values)) {
		flag, known := flags.Lookup(strings.TrimSuffix(key, "+"))
		name, last := key, values[key][len(values[key])-1]
		if !known {
			name = strconv.Quote(key)
		}
		switch {
		case strings.HasSuffix(key, "+"):
			fmt.Fprintf(&b, "%s:\n", name)
			for _, item := range values[key] {
				fmt.Fprintf(&b, "  - %q\n", item)
			}
		case flag.Type == flags.Bool && (last == "true" || last == "false"):
			fmt.Fprintf(&b, "%s: %s\n", name, last)
		default:
			fmt.Fprintf(&b, "%s: %q\n", name, last)
		}
	}
	return b.String()
}

// maskDropin hides the secrets in what render wrote, which has one value a line.
func maskDropin(text string) string {
	var b strings.Builder
	name := ""
	for line := range strings.Lines(text) {
		quoted, isItem := strings.CutPrefix(line, "  - ")
		if !isItem {
			name, quoted, _ = strings.Cut(line, ":")
			name = strings.Trim(name, `"+`)
		}
		quoted = strings.TrimSpace(quoted)
		if value, err := strconv.Unquote(quoted); err == nil && line[0] != '#' {
			line = fmt.Sprintf("%s%q\n", strings.TrimSuffix(line, quoted+"\n"), flags.Mask(name, value))
		}
		b.WriteString(line)
	}
	return b.String()
}

// Flat returns one config file that, with Args, gives the same settings as all of c's files. With it
// k3s can run on c after those files have changed.
func (c *Config) Flat() []byte {
	values := map[string][]string{}
	for name, items := range c.Unknown {
		values[name+"+"] = items
	}
	for name, s := range c.Settings {
		key := name
		if flag, _ := flags.Lookup(name); flag.Type == flags.List || len(s.Values) > 1 {
			key += "+"
		}
		for _, source := range s.Sources {
			if source.Via != viaCommandLine && len(source.Values) > 0 {
				values[key] = append(values[key], source.Values...)
			}
		}
	}
	return []byte(render(values))
}
