package format

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// sumsFile is the list of hashes in an output folder, as sha256sum -c reads it.
const sumsFile = "SHA256SUMS"

// Sums are the hashes of a build's files, by name.
type Sums map[string]string

// Add hashes a finished file.
func (s Sums) Add(ctx context.Context, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return s.add(ctx, path, f)
}

// AddWhileSyncing hashes the file that will be named path, in the time that it takes to reach the disk.
func (s Sums) AddWhileSyncing(ctx context.Context, path string, f *os.File) error {
	var group errgroup.Group
	group.Go(f.Sync)
	group.Go(func() error { return s.add(ctx, path, f) })
	return group.Wait()
}

func (s Sums) add(ctx context.Context, path string, f *os.File) error {
	hash, r := sha256.New(), io.NewSectionReader(sparseFile{f}, 0, math.MaxInt64)
	_, err := io.CopyBuffer(hash, cancellable{ctx, r}, make([]byte, 256<<10))
	s[filepath.Base(path)] = fmt.Sprintf("%x", hash.Sum(nil))
	return err
}

// sparseFile makes up the zeros of holes, for which the kernel would fill its cache. Half of an image is holes.
type sparseFile struct{ file *os.File }

func (f sparseFile) ReadAt(p []byte, offset int64) (int, error) {
	if holeAt(f.file, offset) < int64(len(p)) {
		return f.file.ReadAt(p, offset)
	}
	clear(p)
	return len(p), nil
}

// text returns the content of a sumsFile.
func (s Sums) text() (text []byte) {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		text = fmt.Appendf(text, "%s  %s\n", s[name], name)
	}
	return text
}

// readSums returns the lines of a folder's sumsFile whose files exist.
func readSums(dir string) (Sums, error) {
	text, err := os.ReadFile(filepath.Join(dir, sumsFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	sums := Sums{}
	for line := range strings.Lines(string(text)) {
		sum, name, ok := strings.Cut(strings.TrimRight(line, "\r\n"), "  ")
		if _, err := os.Stat(filepath.Join(dir, name)); ok && err == nil {
			sums[name] = sum
		}
	}
	return sums, nil
}
