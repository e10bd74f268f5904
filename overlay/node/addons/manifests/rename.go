package manifests

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"strings"

	"github.com/fsnotify/fsnotify"

	"kiln/internal/diag"
	"kiln/internal/store"
)

// keptSuffix goes after the name that k3s would delete a file or folder for.
const keptSuffix = "-kept"

// Protect renames, until ctx ends, each manifest that appears and that k3s would delete for having an
// omitted component's name. That is so for servicelb, which has no file to be disabled by, and for
// a component that one of k3s's own config files disables as well.
func Protect(ctx context.Context, c Config, report func(diag.List)) error {
	events, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	defer events.Close()
	if err := store.MakePrivateDir(c.Path("")); err != nil {
		return err
	}
	for {
		err := filepath.WalkDir(c.Path(""), func(name string, d fs.DirEntry, err error) error {
			if err == nil && d.IsDir() {
				err = events.Add(name)
			}
			return store.UnlessMissing(err) // k3s deletes a disabled folder once it is empty
		})
		var warnings diag.List
		err = errors.Join(err, c.renameDisabled(&warnings))
		if len(warnings) > 0 {
			report(warnings)
		}
		if err != nil {
			return err
		}
		for created := false; !created; {
			select {
			case <-ctx.Done():
				return nil
			case event := <-events.Events:
				created = event.Has(fsnotify.Create)
			case <-events.Errors: // events were lost
				created = true
			}
		}
	}
}

func (c Config) renameDisabled(warnings *diag.List) error {
	found, err := c.Scan()
	errs := []error{err}
	for _, rel := range found.unmarked {
		to := rel
		if top, below, _ := strings.Cut(rel, "/"); c.omits(top) && c.K3s.Deletes(top+"/") {
			to = path.Join(top+keptSuffix, below)
		}
		if c.omits(stem(rel)) && c.K3s.Deletes(path.Base(rel)) {
			to = path.Join(path.Dir(to), stem(rel)+keptSuffix+path.Ext(rel))
		}
		if to == rel {
			continue
		}
		errs = append(errs, moveFile(c.Path(rel), c.Path(to)))
		warnings.Warnf(diag.Pos{File: c.Path(rel)},
			"k3s would delete this file for having a disabled component's name, so it is now %s; use another name", to)
	}
	return errors.Join(errs...)
}
