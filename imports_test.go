package kiln

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func goList(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "GOOS=linux"), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

func TestImportsRunOneWay(t *testing.T) {
	allowed := map[string][]string{
		"cmd":     {"cluster", "image", "overlay", "k3s", "boards", "internal"},
		"cluster": {"image", "overlay", "k3s", "boards", "internal"},
		"image":   {"cluster", "overlay", "k3s", "boards", "internal"},
		"e2e":     {"cluster", "image", "overlay", "k3s", "boards", "internal"},
		"overlay": {"k3s", "internal"},
		"k3s":     {"internal"},
		"boards":  {"internal"},
	}
	for line := range strings.Lines(goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")) {
		paths := strings.Fields(line)
		for _, imported := range paths[1:] {
			if !strings.HasPrefix(imported, "kiln/") {
				continue
			}
			from, to := strings.Split(paths[0]+"/", "/")[1], strings.Split(imported, "/")[1]
			if from != to && !slices.Contains(allowed[from], to) {
				t.Errorf("%s imports %s", paths[0], imported)
			}
		}
	}
}

func TestNodeProgramsLinkOnlyEmbeddedSource(t *testing.T) {
	for path := range strings.FieldsSeq(goList(t, "-deps", "./cmd/kiln-node", "./cmd/kiln-init")) {
		if dir, own := strings.CutPrefix(path, "kiln/"); own {
			if _, err := NodeSource.ReadDir(dir); err != nil {
				t.Errorf("a node program links %s: %v", path, err)
			}
		}
	}
}
