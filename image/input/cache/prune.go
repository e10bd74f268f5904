package cache

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// Entry is a download, or a folder that was made from some.
type Entry struct {
	Kind string
	Size int64
	Used time.Time
	path string
}

// Dir returns the cache's folder.
func (c *Cache) Dir() string { return filepath.Dir(c.dir) }

// Entries lists the cache, by kind.
func (c *Cache) Entries() (entries []Entry, _ error) {
	names, err := fs.Glob(os.DirFS(c.dir), "*/*")
	for _, name := range names {
		if strings.Contains(name, ".") {
			continue
		}
		e := Entry{Kind: filepath.Dir(name), path: filepath.Join(c.dir, name)}
		for _, stamp := range []string{e.path, e.path + sealSuffix} {
			if info, err := os.Stat(stamp); err == nil {
				e.Used = info.ModTime()
			}
		}
		// What another build removes meanwhile counts for nothing.
		_ = filepath.Walk(e.path, func(_ string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode().IsRegular() {
				e.Size += info.Size()
			}
			return nil
		})
		entries = append(entries, e)
	}
	return entries, err
}

// Remove takes an entry out of the cache.
func (e Entry) Remove() error {
	if e.Kind == "blobs" {
		return os.RemoveAll(e.path)
	}
	lock := flock.New(e.path + lockSuffix)
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	return discard(e.path)
}

// discard renames a folder first, so that half of one is never taken for an entry.
func discard(dir string) error {
	if err := os.RemoveAll(dir + partSuffix); err != nil {
		return err
	}
	if err := os.Rename(dir, dir+partSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(os.RemoveAll(dir+partSuffix), os.RemoveAll(dir+sealSuffix))
}
