// Package gitignore keeps files that hold secrets out of git.
package gitignore

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/sys/atomicwriter"
)

// Name is the file that Add writes.
const Name = ".gitignore"

// Add has git ignore what the patterns match in dir. It keeps the lines that are there.
func Add(dir string, patterns ...string) error {
	file := filepath.Join(dir, Name)
	text, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	missing := patterns
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, "!") {
			missing = patterns // an exception may undo any line before it
		}
		line = strings.TrimRight(line, "\r\n")
		missing = slices.DeleteFunc(slices.Clone(missing), func(p string) bool { return p == line })
	}
	if len(missing) == 0 {
		return nil
	}
	if len(text) > 0 && text[len(text)-1] != '\n' {
		text = append(text, '\n')
	}
	return atomicwriter.WriteFile(file, append(text, strings.Join(missing, "\n")+"\n"...), 0o644)
}

var special = regexp.MustCompile(`[\\*?\[ ]`)

// Only returns the pattern for one file of the folder.
func Only(name string) string { return "/" + special.ReplaceAllString(name, `\$0`) }
