// Package cache keeps downloads by their hash, and what is made from them by its inputs.
// An entry appears whole or not at all, so builds can share a cache and resume from it.
package cache

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Cache is a folder of entries.
type Cache struct {
	dir string
	// Offline means that what the cache lacks must not be fetched.
	Offline bool
	// checked holds the paths of the entries that have been found sound.
	checked sync.Map
}

// errOffline is the fault of an offline build that needs the network.
var errOffline = errors.New("it is not both pinned and in the cache; " +
	"run kiln lock with a network first, or leave out --offline")

// Reach returns errOffline if the network must not be used. A nil Cache allows it.
func (c *Cache) Reach() error {
	if c != nil && c.Offline {
		return errOffline
	}
	return nil
}

// Open opens the cache in dir or, if that is empty, in KILN_CACHE or the user's cache folder.
func Open(dir string) (*Cache, error) {
	if dir = cmp.Or(dir, os.Getenv("KILN_CACHE")); dir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return nil, fmt.Errorf("%w; set KILN_CACHE to a folder", err)
		}
		dir = filepath.Join(base, "kiln")
	}
	dir, err := filepath.Abs(filepath.Join(dir, "v1"))
	if err != nil {
		return nil, err
	}
	c := &Cache{dir: dir}
	if err := os.MkdirAll(filepath.Join(dir, "blobs"), 0o755); err != nil {
		return nil, c.explain(err)
	}
	c.sweep()
	return c, nil
}

// explain adds the remedy to an error that is the cache folder's fault.
func (c *Cache) explain(err error) error {
	pathErr, ok := errors.AsType[*fs.PathError](err)
	if !ok || !strings.HasPrefix(pathErr.Path, c.dir) && !strings.HasPrefix(c.dir, pathErr.Path) {
		return err
	}
	for _, cause := range []error{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG, syscall.EROFS, fs.ErrPermission} {
		if errors.Is(err, cause) {
			return fmt.Errorf("cannot write to the cache in %s: %w; make room there, or set KILN_CACHE to another folder",
				filepath.Dir(c.dir), pathErr.Err)
		}
	}
	return err
}

// abandonedAfter is how long a download must lie untouched to count as that of a killed build.
const abandonedAfter = time.Hour

// sweep removes what killed builds left behind. What it cannot remove only takes room.
func (c *Cache) sweep() {
	root := os.DirFS(c.dir)
	downloads, _ := fs.Glob(root, "blobs/.part-*")
	for _, name := range downloads {
		if info, err := fs.Stat(root, name); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.Remove(filepath.Join(c.dir, name))
		}
	}
	folders, _ := fs.Glob(root, "*/*"+partSuffix)
	for _, name := range folders {
		removeAbandoned(filepath.Join(c.dir, name))
	}
}

// Blob is a file in the cache.
type Blob struct {
	SHA256 string // hexadecimal
	Path   string
	Size   int64
}

// Get returns the blob with the given SHA-256, if the cache has it undamaged.
func (c *Cache) Get(sum string) (Blob, bool) {
	path := filepath.Join(c.dir, "blobs", filepath.Base(sum))
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || !c.soundBlob(path) {
		return Blob{}, false
	}
	return Blob{sum, path, info.Size()}, true
}

// Put stores what r holds. Unless want is empty, other bytes give an error and are not kept.
func (c *Cache) Put(r io.Reader, want string) (Blob, error) {
	f, err := os.CreateTemp(filepath.Join(c.dir, "blobs"), ".part-")
	if err != nil {
		return Blob{}, c.explain(err)
	}
	defer os.Remove(f.Name())
	hash := sha256.New()
	size, err := io.Copy(io.MultiWriter(f, hash), r)
	if err := cmp.Or(err, f.Chmod(0o644), f.Sync(), f.Close()); err != nil {
		return Blob{}, c.explain(err)
	}
	sum := hex.EncodeToString(hash.Sum(nil))
	if want != "" && sum != want {
		return Blob{}, fmt.Errorf("its SHA-256 is %s, not the expected %s", sum, want)
	}
	blob := Blob{sum, filepath.Join(c.dir, "blobs", sum), size}
	return blob, os.Rename(f.Name(), blob.Path)
}
