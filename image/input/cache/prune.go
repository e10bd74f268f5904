package cache

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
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

// Usage sums up entries of the cache.
type Usage struct {
	Dir   string      `json:"dir"`
	Kinds []KindUsage `json:"kinds"`
	Size  int64       `json:"size"`
}

// KindUsage sums up the entries of one kind.
type KindUsage struct {
	Kind    string `json:"kind"`
	Entries int    `json:"entries"`
	Size    int64  `json:"size"`
}

// Sum sums up entries, which are in order of kind.
func (c *Cache) Sum(entries []Entry) Usage {
	usage := Usage{Dir: filepath.Dir(c.dir), Kinds: []KindUsage{}}
	for i, e := range entries {
		if i == 0 || entries[i-1].Kind != e.Kind {
			usage.Kinds = append(usage.Kinds, KindUsage{Kind: e.Kind})
		}
		kind := &usage.Kinds[len(usage.Kinds)-1]
		kind.Entries, kind.Size, usage.Size = kind.Entries+1, kind.Size+e.Size, usage.Size+e.Size
	}
	return usage
}

// Prune removes what no build has used for a time, and returns what that was.
func (c *Cache) Prune(unusedFor time.Duration) ([]Entry, error) {
	entries, err := c.Entries()
	entries = slices.DeleteFunc(entries, func(e Entry) bool { return unusedFor > 0 && time.Since(e.Used) < unusedFor })
	for _, e := range entries {
		if err := e.Remove(); err != nil {
			return nil, err
		}
	}
	return entries, err
}
