package addon

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"kiln/image/input/fetch"
	"kiln/image/root/addon/kustomize"
	"kiln/image/spec"
	"kiln/internal/diag"
	"kiln/internal/kubeobject"
	"kiln/internal/yamldoc"
)

// maxFolderDepth ends a walk that links have led in a circle.
const maxFolderDepth = 32

func (r *renderer) readManifest(ctx context.Context, m spec.Manifest) []object {
	if m.URL != "" {
		return r.readURL(ctx, m)
	}
	files, err := manifestFiles(string(m.Path), 0)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		r.findings.Errorf(m.At, "cannot read the manifest: %v; paths are relative to this file", err)
	case err != nil:
		r.findings.Errorf(m.At, "cannot read the manifest: %v", err)
	case len(files) == 0:
		r.findings.Errorf(m.At, "%s holds no .yaml, .yml or .json file", m.Path)
	}
	var objects []object
	for _, file := range files {
		objects = append(objects, r.readFile(m.At, file, file)...)
	}
	return objects
}

func (r *renderer) readFile(namedAt diag.Pos, file, shownAs string) []object {
	data, err := yamldoc.ReadFile(file)
	if err != nil {
		r.findings.Errorf(namedAt, "cannot read the manifest: %v", err)
		return nil
	}
	return r.parse(shownAs, data)
}

func (r *renderer) readKustomization(a spec.Addon) []object {
	dir := kustomize.Folder(string(a.Kustomize))
	data, err := kustomize.Build(a.At, dir)
	if err != nil {
		r.findings.Add(a.At, err)
		return nil
	}
	return r.parse("output of "+dir, data)
}

func (r *renderer) parse(shownAs string, data []byte) []object {
	before := len(r.findings)
	objects := kubeobject.Parse(shownAs, data, &r.findings)
	if len(objects) == 0 && len(r.findings) == before {
		r.findings.Errorf(diag.Pos{File: shownAs}, "holds no objects, so nodes would delete all that it held; "+
			"restore it or, if that is meant, remove it from the addon")
	}
	return objects
}

func (r *renderer) readURL(ctx context.Context, m spec.Manifest) []object {
	blob, err := r.Fetch.LimitedBlob(ctx, m.URL, m.SHA256, yamldoc.MaxSize)
	if err != nil {
		r.findings.Add(m.At, err)
		return nil
	}
	return r.readFile(m.At, blob.Path, fetch.Redact(m.URL))
}

// manifestFiles returns a file itself, or those below a folder that k3s would read, in order of name.
func manifestFiles(name string, depth int) ([]string, error) {
	info, err := os.Stat(name)
	switch {
	case err != nil:
		return nil, err
	case info.Mode().IsRegular():
		return []string{name}, nil
	case depth > maxFolderDepth:
		return nil, errors.New("its folders are nested too deeply; look for a link that leads in a circle")
	}
	entries, err := os.ReadDir(name)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, entry := range entries {
		path := filepath.Join(name, entry.Name())
		if entry.Name() == "Chart.yaml" {
			return nil, errors.New(name + " is a Helm chart; list it under chart")
		}
		if strings.HasPrefix(entry.Name(), ".") || !hasManifestSuffix(path) && !isFolder(path) {
			continue
		}
		below, err := manifestFiles(path, depth+1)
		if err != nil {
			return nil, err
		}
		files = append(files, below...)
	}
	return files, nil
}

func hasManifestSuffix(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

func isFolder(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}
