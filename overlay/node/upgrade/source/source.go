// Package source finds an update: in a file, or in a registry that is reached as k3s would reach it.
package source

import (
	"context"
	"errors"
	"os"
	"strings"

	"kiln/internal/update"
)

// IsFile reports whether a name means a file, which may be missing, and not an update in a registry.
func IsFile(name string) bool {
	info, err := os.Stat(name)
	return err == nil && !info.IsDir() || strings.HasSuffix(name, update.Extension) || strings.IndexAny(name, "./") == 0
}

// First returns a board's update from the first of some sources that can be opened.
func First[S update.Source](ctx context.Context, board string, sources ...S) (*update.Update, error) {
	var faults []error
	for _, source := range sources {
		catalog, err := update.Open(ctx, source)
		if err == nil {
			return catalog.Get(ctx, board)
		}
		faults = append(faults, err)
	}
	return nil, errors.Join(faults...)
}
