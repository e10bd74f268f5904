package gobuild

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"kiln/k3s/recipe"
)

const emptyModule = "module kilnbuild\n\ngo " + minimumGo + "\n"

// writeModule generates in dir the module that builds p, and returns where the files of p's first
// module are.
func (t *toolchain) writeModule(ctx context.Context, dir string, p recipe.Program) (string, error) {
	if err := writeFile(filepath.Join(dir, "go.mod"), []byte(emptyModule)); err != nil {
		return "", err
	}
	goMod, goSum, first := emptyModule, "", ""
	for i, m := range p.Modules {
		found, err := t.download(ctx, dir, m)
		if err != nil {
			return "", err
		}
		// A module's own go.sum extends its pinned hash to all that it depends on.
		sums, err := os.ReadFile(filepath.Join(found.Dir, "go.sum"))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
		goMod += fmt.Sprintf("require %s %s\n", m.Path, m.Version)
		goSum += fmt.Sprintf("%s %s %s\n%s\n", m.Path, m.Version, m.Sum, sums)
		if i == 0 {
			replaces, err := t.replaces(ctx, dir, found.GoMod)
			if err != nil {
				return "", err
			}
			goMod, first = goMod+replaces, found.Dir
		}
	}
	if p.Main != "" {
		if err := writeFile(filepath.Join(dir, p.Name, "main.go"), []byte(p.Main)); err != nil {
			return "", err
		}
	}
	return first, errors.Join(writeFile(filepath.Join(dir, "go.mod"), []byte(goMod)),
		writeFile(filepath.Join(dir, "go.sum"), []byte(goSum)))
}

// downloaded is what go mod download prints.
type downloaded struct {
	Dir, GoMod, Sum, Error string
}

func (t *toolchain) download(ctx context.Context, dir string, m recipe.Module) (downloaded, error) {
	var found downloaded
	out, err := t.run(ctx, dir, nil, "mod", "download", "-json", m.Path+"@"+m.Version)
	if parseErr := json.Unmarshal(out, &found); err == nil {
		err = parseErr
	}
	switch {
	case found.Error != "":
		return found, fmt.Errorf("%w; check the network and GOPROXY", goFault(found.Error))
	case err != nil:
		return found, err
	case found.Sum != m.Sum:
		return found, fmt.Errorf("module %s@%s has the hash %s, not the expected %s; "+
			"check GOPROXY and run go clean -modcache",
			m.Path, m.Version, found.Sum, m.Sum)
	}
	return found, nil
}

// replaces returns the replace directives of a go.mod file, which Go obeys only in the main module.
func (t *toolchain) replaces(ctx context.Context, dir, goMod string) (string, error) {
	out, err := t.run(ctx, dir, nil, "mod", "edit", "-json", goMod)
	if err != nil {
		return "", err
	}
	var parsed struct {
		Replace []struct{ Old, New recipe.Module }
	}
	if err := json.Unmarshal(out, &parsed); err != nil {
		return "", err
	}
	var b strings.Builder
	for _, r := range parsed.Replace {
		if r.New.Version != "" {
			fmt.Fprintf(&b, "replace %s %s => %s %s\n", r.Old.Path, r.Old.Version, r.New.Path, r.New.Version)
		}
	}
	return b.String(), nil
}

// eachFile visits the regular files at or below root, in order.
func eachFile(source fs.FS, root string, visit func(name string, data []byte) error) error {
	return fs.WalkDir(source, root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasSuffix(name, "_test.go") {
			return err
		}
		data, err := fs.ReadFile(source, name)
		if err != nil {
			return err
		}
		return visit(name, data)
	})
}

func copyFiles(dir string, source fs.FS, root string) error {
	return eachFile(source, root, func(name string, data []byte) error {
		return writeFile(filepath.Join(dir, filepath.FromSlash(name)), data)
	})
}

func writeFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}
