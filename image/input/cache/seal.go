package cache

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/moby/sys/atomicwriter"
)

// sealSuffix names the file beside a folder that holds its checksum. Its time is that of the last use.
const sealSuffix = ".sum"

// sound reports whether a folder is there, and as it was made. It reads the folder once for each Cache.
func (c *Cache) sound(dir string) bool {
	if _, checked := c.checked.Load(dir); checked {
		return true
	}
	want, err := os.ReadFile(dir + sealSuffix)
	if err != nil {
		return false
	}
	if sum, err := checksum(dir); err != nil || sum != string(want) {
		return false
	}
	_ = os.Chtimes(dir+sealSuffix, time.Time{}, time.Now()) // a read-only cache still serves
	c.checked.Store(dir, true)
	return true
}

// seal makes the finished folder part the entry dir. The seal comes first, so that no build sees an entry without one.
func (c *Cache) seal(part, dir string) error {
	sum, err := checksum(part)
	if err != nil {
		return err
	}
	if err := atomicwriter.WriteFile(dir+sealSuffix, []byte(sum), 0o644); err != nil {
		return err
	}
	if err := os.Rename(part, dir); err != nil {
		return err
	}
	c.checked.Store(dir, true)
	return nil
}

// checksum is a CRC, which keeps up with the disk: it is there to find accidents.
func checksum(dir string) (string, error) {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		fmt.Fprintf(sum, "%q", name)
		return hashFile(sum, filepath.Join(dir, name))
	})
	return hex.EncodeToString(sum.Sum(nil)), err
}

// soundBlob reports whether a blob still has the hash that names it.
func (c *Cache) soundBlob(path string) bool {
	if _, checked := c.checked.Load(path); checked {
		return true
	}
	sum := sha256.New()
	if hashFile(sum, path) != nil || hex.EncodeToString(sum.Sum(nil)) != filepath.Base(path) {
		return false
	}
	_ = os.Chtimes(path, time.Time{}, time.Now()) // a read-only cache still serves
	c.checked.Store(path, true)
	return true
}

func hashFile(sum hash.Hash, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(sum, f)
	return err
}
