package rootfs

import (
	_ "embed"
	"path"
	"strings"
	"sync"
)

//go:embed prune.txt
var pruneList string

// everyPackage heads the patterns that hold for all packages.
const everyPackage = "*"

// prunePatterns returns the patterns of prune.txt by package.
var prunePatterns = sync.OnceValue(func() map[string][]string {
	patterns := map[string][]string{}
	var pkg string
	for line := range strings.Lines(pruneList) {
		line, _, _ = strings.Cut(line, "#")
		var dir string
		for _, word := range strings.Fields(line) {
			switch {
			case strings.HasSuffix(word, ":"):
				pkg = strings.TrimSuffix(word, ":")
			case strings.HasSuffix(word, "/"):
				dir = word
			default:
				patterns[pkg] = append(patterns[pkg], path.Join(dir, word))
			}
		}
	}
	return patterns
})

// pruned reports whether the root leaves out a package's file. A whole package loses only what all do.
func pruned(name, pkg string, whole bool) bool {
	patterns := prunePatterns()
	return covers(patterns[everyPackage], name) || !whole && covers(patterns[pkg], name)
}
