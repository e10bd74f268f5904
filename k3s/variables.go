package k3s

import "kiln/k3s/flags"

// IsVariable reports whether k3s takes a setting from the environment variable name.
func IsVariable(name string) bool {
	_, ok := flags.ByVariable(name)
	return ok
}
