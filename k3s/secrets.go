package k3s

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"kiln/k3s/flags"
)

// MaskURLs hides the logins and queries of the URLs in a text.
func MaskURLs(text string) string { return flags.MaskURLs(text) }

// MaskVariable hides the value of an environment variable, unless that is known to be harmless.
func MaskVariable(name, value string) string { return flags.MaskVariable(name, value) }

// Masked returns a copy that holds no secret.
func (c *Config) Masked() *Config {
	masked := *c
	masked.HandWritten = nil
	masked.Dropins, masked.Settings, masked.Env = map[string]string{}, Settings{}, nil
	for name, text := range c.Dropins {
		masked.Dropins[name] = maskDropin(text)
	}
	for name, s := range c.Settings {
		masked.Settings[name] = s.mapValues(func(value string) string { return flags.Mask(name, value) })
	}
	masked.Unknown = map[string][]string{}
	for name := range c.Unknown {
		masked.Unknown[name] = []string{flags.Hidden}
	}
	for _, v := range c.Env {
		v.Value = MaskVariable(v.Key, v.Value)
		masked.Env = append(masked.Env, v)
	}
	return &masked
}

// Secret is a value of a setting that takes a secret.
type Secret struct {
	Pair
	// IsURL says that the value is an address, of which only a login is secret.
	IsURL bool
}

// Secrets returns every value of a setting that takes a secret, overridden ones too.
func (c *Config) Secrets() []Secret {
	var found []Secret
	for _, name := range slices.Sorted(maps.Keys(c.Settings)) {
		if flag, _ := flags.Lookup(name); !flag.Secret {
			continue
		}
		isURL := name == "datastore-endpoint" || name == "etcd-s3-proxy"
		for _, a := range slices.Concat(c.Settings[name].Overridden, c.Settings[name].Sources) {
			for _, value := range a.Values {
				found = append(found, Secret{Pair{name, value, a.Pos}, isURL})
			}
		}
	}
	return found
}

// maskDropin hides the secrets in what Render wrote, which has one value a line.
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
