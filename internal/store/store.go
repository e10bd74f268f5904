// Package store reads and writes a node's files so that a power cut leaves the old content or the new.
package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"
)

// Format is the version of the records that Save writes.
const Format = 1

type record struct {
	Format int `json:"format"`
	Data   any `json:"data"`
}

// ErrNewer marks a record that a later release wrote.
var ErrNewer = errors.New("boot a newer image")

// Load fills v from a record. A missing file leaves v as it is.
func Load(path string, v any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return UnlessMissing(err)
	}
	var data json.RawMessage
	r := record{Data: &data}
	err = json.Unmarshal(text, &r)
	if r.Format > Format {
		return fmt.Errorf("%s has format %d and this image reads formats up to %d; %w", path, r.Format, Format, ErrNewer)
	}
	if err != nil || r.Format < 1 || json.Unmarshal(data, v) != nil {
		return fmt.Errorf("%s is damaged; remove it and reboot", path)
	}
	return nil
}

// Save writes v as a record that only root can read. It refuses to replace one of a newer format.
func Save(path string, v any) error {
	if err := Load(path, new(json.RawMessage)); errors.Is(err, ErrNewer) {
		return err
	}
	text, err := json.Marshal(record{Format, v})
	if err != nil {
		return err
	}
	return Write(path, append(text, '\n'), 0o600)
}

// Write makes path a regular file with this content and mode, and makes its parents. It replaces a
// symbolic link instead of following it, and leaves a file that is already right untouched.
func Write(path string, content []byte, mode fs.FileMode) error {
	info, err := os.Lstat(path)
	switch {
	case err != nil:
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
	case info.Mode()&fs.ModeSymlink != 0:
		if err := os.Remove(path); err != nil {
			return err
		}
	case info.Mode() == mode && info.Size() == int64(len(content)):
		if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, content) {
			return nil
		}
	}
	if err := atomicwriter.WriteFile(path, content, mode); err != nil {
		return err
	}
	return syncParent(path)
}

func syncParent(path string) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// Mirror makes the files in dir that match pattern exactly the given ones.
func Mirror(dir, pattern string, files map[string]string, mode fs.FileMode) error {
	var errs []error
	for name, content := range files {
		errs = append(errs, Write(filepath.Join(dir, name), []byte(content), mode))
	}
	present, err := Names(dir)
	for _, name := range present {
		_, wanted := files[name]
		if ours, _ := filepath.Match(pattern, name); ours && !wanted {
			errs = append(errs, os.Remove(filepath.Join(dir, name)))
		}
	}
	return errors.Join(append(errs, err)...)
}

// Checksum returns the SHA-256 of content, in hexadecimal.
func Checksum(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

// Names lists a folder that may be missing.
func Names(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name()
	}
	return names, UnlessMissing(err)
}

// UnlessMissing returns err, or nil if it says that a file does not exist.
func UnlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// MakePrivateDir makes a folder that only its owner can enter. Missing parents are open to all.
func MakePrivateDir(dir string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	return os.MkdirAll(dir, 0o700)
}
