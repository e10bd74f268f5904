package flags

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

// unordered are the lists whose order and repeats mean nothing.
var unordered = []string{"disable", "tls-san", "node-taint", "node-internal-dns", "node-external-dns"}

// Canonical returns the same items for all values that mean the same to k3s.
func (f Flag) Canonical(values []string) []string {
	values = slices.Clone(values)
	switch {
	case f.Passthrough():
		// Order counts only among items of one name.
		slices.SortStableFunc(values, func(a, b string) int { return cmp.Compare(ArgName(a), ArgName(b)) })
	case f.Name == "node-label":
		labels := map[string]string{}
		for _, value := range values {
			labels[Use{Flag: f, Value: value}.Identity()] = value
		}
		return slices.Sorted(maps.Values(labels))
	case slices.Contains(unordered, f.Name):
		slices.Sort(values)
		return slices.Compact(values)
	case f.Type != List && len(values) <= 1:
		return []string{f.canonicalScalar(strings.Join(values, ""))}
	}
	return values
}

func (f Flag) canonicalScalar(value string) string {
	switch {
	case f.Type == Bool:
		on, _ := strconv.ParseBool(value)
		return strconv.FormatBool(on)
	case f.Type == Int:
		n, _ := strconv.ParseInt(value, 0, 64)
		return strconv.FormatInt(n, 10)
	case f.Type == Duration:
		d, _ := time.ParseDuration(value)
		return d.String()
	case f.Name == "data-dir":
		return path.Clean(value)
	}
	return value
}

// ArgName returns the name in an item that a flag passes to a Kubernetes component.
func ArgName(item string) string {
	name, _, _ := strings.Cut(item, "=")
	return strings.Trim(name, "-+")
}
