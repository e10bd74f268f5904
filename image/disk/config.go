package disk

import (
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/diskfs/go-diskfs/backend"
	"github.com/diskfs/go-diskfs/filesystem/fat32"

	"kiln/image/disk/fat"
	"kiln/image/root/tree"
	"kiln/internal/gpt"
	"kiln/internal/layout"
)

// emptyConfig is what the config partition of an image holds.
var emptyConfig = []fat.File{{Path: "/config.d", IsDir: true}}

// maxConfigDepth stops the walk of a damaged file system whose folders form a loop.
const maxConfigDepth = 16

// ReadWriterAt is an image or a device.
type ReadWriterAt interface {
	io.ReaderAt
	io.WriterAt
}

// PutConfig puts files, named like "config.yaml" or "config.d/10-net.yaml", on the config partition
// of a disk of the given size. Other files stay. It writes the partition anew, so that must not be
// mounted; if the files do not fit it writes nothing.
func PutConfig(d ReadWriterAt, size int64, files map[string][]byte) error {
	table, p, err := findPartition(d, size, layout.ConfigPartition)
	if err != nil {
		return err
	}
	all, date, err := readVolume(d, *p)
	if err != nil {
		return fmt.Errorf("cannot read the config partition: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		put := oneFile(path.Join("/", name), tree.Bytes(files[name]))
		all = slices.DeleteFunc(all, func(f fat.File) bool { return !f.IsDir && strings.EqualFold(f.Path, put.Path) })
		all = append(all, put)
	}
	return fat.Write(d, volume(table, layout.ConfigPartition, layout.ConfigLabel, date, all))
}

// readVolume returns all that a FAT32 partition holds, and the newest time in it.
func readVolume(r io.ReaderAt, p gpt.Partition) (files []fat.File, newest time.Time, err error) {
	fsys, err := fat32.Read(readOnlyStorage{r: r}, p.Size, p.Start, gpt.SectorSize)
	if err != nil {
		return nil, newest, err
	}
	err = fs.WalkDir(fsys, ".", func(name string, e fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		info, err := e.Info()
		var data []byte
		switch {
		case err != nil:
			return err
		case e.IsDir() && strings.Count(name, "/") >= maxConfigDepth:
			return fmt.Errorf("its folders nest deeper than %d", maxConfigDepth)
		case !e.IsDir() && info.Size() > p.Size:
			return fmt.Errorf("%s is larger than the partition", name)
		case !e.IsDir():
			data, err = readFile(fsys, name, info.Size())
		}
		if info.ModTime().After(newest) {
			newest = info.ModTime()
		}
		files = append(files, fat.File{Path: "/" + name, IsDir: e.IsDir(), Parts: []tree.Content{tree.Bytes(data)}})
		return err
	})
	return files, newest, err
}

// readFile reads with one call: go-diskfs cannot open an empty file, and runs past the end of any
// other when a read starts within a cluster.
func readFile(fsys fs.FS, name string, size int64) ([]byte, error) {
	if size == 0 {
		return nil, nil
	}
	f, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data := make([]byte, size)
	_, err = io.ReadFull(f, data)
	return data, err
}

// readOnlyStorage gives go-diskfs the one method that it reads with.
type readOnlyStorage struct {
	backend.Storage
	r io.ReaderAt
}

func (s readOnlyStorage) ReadAt(p []byte, offset int64) (int, error) { return s.r.ReadAt(p, offset) }
