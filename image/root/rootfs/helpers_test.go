package rootfs

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"kiln/image/root/tree"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", name, strings.Join(args, " "), err, out)
	}
	return string(out)
}

func read(t *testing.T, from *tree.Tree, name string) string {
	t.Helper()
	data, err := from.ReadFile(name)
	must(t, err)
	return string(data)
}

func has(in *tree.Tree, name string) bool {
	_, ok := in.Stat(name)
	return ok
}

func sizeOf(entries []tree.Entry) (size int64) {
	for _, e := range entries {
		size += e.Content.Size
	}
	return size
}

// extract writes what is below dir to a new folder, at the same paths, for outside tools to judge.
func extract(t *testing.T, from *tree.Tree, dir string) string {
	t.Helper()
	root := t.TempDir()
	write(t, root, from.Under(dir))
	return root
}

func write(t *testing.T, root string, entries []tree.Entry) {
	t.Helper()
	for _, e := range entries {
		name := filepath.Join(root, e.Path)
		must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		switch {
		case e.IsLink():
			must(t, os.Symlink(e.Link, name))
		case e.Mode.IsDir():
			must(t, os.MkdirAll(name, 0o755))
		default:
			data, err := e.Content.ReadAll()
			must(t, err)
			must(t, os.WriteFile(name, data, 0o600))
			must(t, os.Chmod(name, e.Mode.Perm()))
		}
	}
}

var text = tree.OwnFile
