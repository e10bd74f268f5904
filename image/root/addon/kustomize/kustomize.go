// Package kustomize does what `kustomize build` would, from local files alone and with no plugin or program.
package kustomize

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/kustomize/kyaml/openapi"

	"kiln/internal/diag"
	"kiln/internal/yamldoc"
)

// Limits on one build. A file counts each time that it is read, as overlays of overlays multiply their bases.
const (
	maxReads = 10_000
	maxBytes = 64 << 20
)

// library guards kustomize's OpenAPI schema, which is global and which a kustomization can replace.
var library sync.Mutex

// Folder returns the folder of a kustomization that is named by its folder or by its file.
func Folder(path string) string {
	if info, err := os.Stat(path); err == nil && !info.IsDir() &&
		slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(path)) {
		return filepath.Dir(path)
	}
	return path
}

// Build returns the manifests of the kustomization in dir, which is named at the given place.
func Build(at diag.Pos, dir string) ([]byte, error) {
	s := survey{folders: map[string]bool{}, texts: map[string][]byte{}}
	if err := s.folder(at, dir); err != nil {
		return nil, err
	}
	files := &limitedFS{FileSystem: filesys.MakeFsOnDisk(), texts: s.texts}
	out, err := run(files, dir)
	if files.fault != nil {
		err = files.fault // kustomize takes some failed reads for missing files
	}
	if err != nil {
		reason := strings.Join(strings.Fields(s.secrets.hide(err.Error())), " ")
		return nil, diag.Errorf(at, "cannot build the kustomization %s: %s", dir, reason)
	}
	return out, nil
}

func run(files filesys.FileSystem, dir string) (_ []byte, err error) {
	library.Lock()
	defer library.Unlock()
	defer openapi.ResetOpenAPI()
	defer func() {
		// It does so for some empty items, among others.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("kustomize gave up (%v); look for an empty or misplaced item", cause)
		}
	}()
	options := krusty.MakeDefaultOptions()
	options.Reorder = krusty.ReorderOptionUnspecified // as in the command
	resources, err := krusty.MakeKustomizer(options).Run(files, dir)
	if err != nil {
		return nil, err
	}
	return resources.AsYaml()
}

// limitedFS is the disk as kustomize sees it.
type limitedFS struct {
	filesys.FileSystem
	// texts stand in for the files that the survey has decoded and checked.
	texts        map[string][]byte
	reads, bytes int
	fault        error
}

func (f *limitedFS) ReadFile(path string) ([]byte, error) {
	data, known := f.texts[path]
	if !known {
		var err error
		if data, err = readFile(path); err != nil {
			return nil, err
		}
	}
	f.reads++
	f.bytes += len(data)
	if f.reads > maxReads || f.bytes > maxBytes {
		f.fault = fmt.Errorf("it reads more than the limit of %d files or %d MiB; split it into several addons",
			maxReads, maxBytes>>20)
	}
	return data, f.fault
}

func readFile(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New(path + " is not a file")
	}
	data, err := yamldoc.ReadFile(path)
	if len(data) > yamldoc.MaxSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", path, yamldoc.MaxSize>>20)
	}
	return data, err
}
