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

// sound reports whether a folder is there, and as it was made.
func (c *Cache) sound(dir string) bool {
	return c.checkOnce(dir+sealSuffix, func() bool {
		want, sealErr := os.ReadFile(dir + sealSuffix)
		sum, err := checksum(dir)
		return sealErr == nil && err == nil && sum == string(want)
	})
}

// checkOnce reads an entry once for each Cache. If it is sound, the time of the file stamp records the use.
func (c *Cache) checkOnce(stamp string, isSound func() bool) bool {
	if _, checked := c.checked.Load(stamp); checked {
		return true
	}
	if !isSound() {
		return false
	}
	_ = os.Chtimes(stamp, time.Time{}, time.Now()) // a read-only cache still serves
	c.checked.Store(stamp, true)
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
	c.checked.Store(dir+sealSuffix, true)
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
	return c.checkOnce(path, func() bool {
		sum := sha256.New()
		return hashFile(sum, path) == nil && hex.EncodeToString(sum.Sum(nil)) == filepath.Base(path)
	})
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
