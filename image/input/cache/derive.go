package cache

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const (
	partSuffix = ".part"
	lockSuffix = ".lock"
)

func (c *Cache) folder(kind string, inputs any) (string, error) {
	key, err := json.Marshal(inputs)
	return filepath.Join(c.dir, kind, fmt.Sprintf("%x", sha256.Sum256(key))), err
}

// Derived returns the folder that Derive would, and whether it has been made.
func (c *Cache) Derived(kind string, inputs any) (string, bool) {
	dir, err := c.folder(kind, inputs)
	return dir, err == nil && c.sound(dir)
}

// Derive returns the folder that fill makes from inputs, which are compared as JSON.
// It calls fill only if no build has done so or the folder is damaged, and waits for one that is at it.
func (c *Cache) Derive(ctx context.Context, kind string, inputs any, fill func(dir string) error) (string, error) {
	dir, err := c.folder(kind, inputs)
	if err == nil && !c.sound(dir) {
		err = c.makeOnce(ctx, dir, fill)
	}
	if err != nil {
		return "", c.explain(err)
	}
	return dir, nil
}

func (c *Cache) makeOnce(ctx context.Context, dir string, fill func(dir string) error) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	lock := flock.New(dir + lockSuffix)
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()
	if c.sound(dir) {
		return nil
	}
	part := dir + partSuffix
	if err := cmp.Or(discard(dir), os.Mkdir(part, 0o755)); err != nil {
		return err
	}
	defer os.RemoveAll(part)
	if err := fill(part); err != nil {
		return err
	}
	// Without this, a power cut could keep the new name and lose the bytes.
	if err := filepath.WalkDir(part, syncEntry); err != nil {
		return err
	}
	return c.seal(part, dir)
}

func syncEntry(path string, entry fs.DirEntry, err error) error {
	if err != nil || !entry.IsDir() && !entry.Type().IsRegular() {
		return err
	}
	mode := os.O_RDONLY
	if runtime.GOOS == "windows" {
		// Windows syncs only what is open for writing, which a folder cannot be.
		if info, err := entry.Info(); err != nil || entry.IsDir() || info.Mode()&0o200 == 0 {
			return err
		}
		mode = os.O_RDWR
	}
	f, err := os.OpenFile(path, mode, 0)
	if err != nil {
		return err
	}
	return cmp.Or(f.Sync(), f.Close())
}

// removeAbandoned removes a half-made folder, unless a build is still at it.
func removeAbandoned(part string) {
	lock := flock.New(strings.TrimSuffix(part, partSuffix) + lockSuffix)
	defer lock.Close()
	if free, _ := lock.TryLock(); free {
		_ = os.RemoveAll(part)
	}
}

// WriteJSON stores a value in a file of a folder that is being derived.
func WriteJSON(dir, name string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, name), data, 0o644)
}

// ReadJSON reads what WriteJSON has stored.
func ReadJSON[T any](dir, name string) (value T, _ error) {
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err := cmp.Or(err, json.Unmarshal(data, &value)); err != nil {
		return value, fmt.Errorf("the cache is damaged (%w); delete %s", err, dir)
	}
	return value, nil
}
