// Package source finds an update: in a file, or in a registry that is reached as k3s would reach it.
package source

import (
	"context"
	"io"
	"os"
	"strings"

	"kiln/internal/update"
)

// IsFile reports whether a name means a file, which may be missing, and not an update in a registry.
func IsFile(name string) bool {
	info, err := os.Stat(name)
	return err == nil && !info.IsDir() || strings.HasSuffix(name, update.Extension) || strings.IndexAny(name, "./") == 0
}

// OpenFile returns a board's update from a file. It can be read until the file is closed.
func OpenFile(ctx context.Context, name, board string) (u *update.Update, file io.Closer, _ error) {
	archive, err := update.OpenArchive(name)
	if err != nil {
		return nil, nil, err
	}
	catalog, err := update.Open(ctx, archive)
	if err == nil {
		u, err = catalog.Get(ctx, board)
	}
	if err != nil {
		_ = archive.Close() // only read from
		return nil, nil, err
	}
	return u, archive, nil
}
