package k3s

import (
	"slices"
	"strings"

	"kiln/internal/yamldoc"
	"kiln/k3s/flags"
)

// IsVariable reports whether k3s takes a setting from the environment variable name.
func IsVariable(name string) bool {
	_, ok := flags.ByVariable(name)
	return ok
}

// IsConfigFile tells a k3s or RKE2 config file from a cloud-config, by whether most keys are flags.
func IsConfigFile(data []byte) bool {
	roots, err := yamldoc.Parse("", data)
	if err != nil || len(roots) == 0 {
		return false
	}
	lead := 0
	for _, field := range yamldoc.Fields(roots[0]) {
		if slices.Contains([]string{"k3s", "k3os", "writefiles"}, yamldoc.Fold(field.Key.Value)) {
			return false
		}
		if _, ok := flags.Lookup(strings.TrimSuffix(field.Key.Value, "+")); ok {
			lead++
		} else {
			lead--
		}
	}
	return lead >= 0 && len(yamldoc.Fields(roots[0])) > 0
}

// IsFlag reports whether name is the long name of a k3s flag, present or retired.
func IsFlag(name string) bool {
	_, ok := flags.Accepted(flags.Respell(name))
	return ok && len(name) > 1
}
