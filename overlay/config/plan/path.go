package plan

import (
	"slices"
	"strings"
)

// Within reports whether path is one of dirs or lies below one.
func Within(path string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool {
		return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
	})
}
