package resolve

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"kiln/internal/diag"
	"kiln/internal/yamldoc"
	"kiln/k3s"
)

type (
	values = map[string][]string
	// tree maps paths below the config folder to their text.
	tree = map[string]string
)

func at(file string, line int) diag.Pos { return diag.Pos{File: file, Line: line} }

// argsLayer has one item on each line.
func argsLayer(file string, items ...string) k3s.Layer {
	l := k3s.Layer{File: file}
	for i, item := range items {
		l.Args = append(l.Args, k3s.Value{Text: item, At: at(file, i+1)})
	}
	return l
}

func configLayer(t *testing.T, file, text string) k3s.Layer {
	t.Helper()
	roots, err := yamldoc.Parse(file, []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return k3s.Layer{File: file, Config: roots[0]}
}

func onNode(files tree) []k3s.File {
	var list []k3s.File
	for _, name := range slices.Sorted(maps.Keys(files)) {
		list = append(list, k3s.File{Path: k3s.K3s.ConfigDir + "/" + name, Data: []byte(files[name])})
	}
	return list
}

func folder(t *testing.T, name string, files tree) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), name)
	for file, text := range files {
		file = filepath.Join(dir, file)
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// wantDiagnostics matches one pattern to each diagnostic, in order. In a pattern, … stands for any text.
func wantDiagnostics(t *testing.T, found diag.List, patterns ...string) {
	t.Helper()
	lines := slices.Collect(strings.Lines(found.String()))
	if !slices.EqualFunc(lines, patterns, func(line, pattern string) bool {
		for part := range strings.SplitSeq(pattern, "…") {
			var ok bool
			if _, line, ok = strings.Cut(line, part); !ok {
				return false
			}
		}
		return true
	}) {
		t.Errorf("diagnostics:\n%swant:\n%s", found, strings.Join(patterns, "\n"))
	}
}
