//go:build linux

package store

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// TempName is what an entry is called in its folder until it is whole.
const TempName = ".kiln-new"

// Entry is a file, folder or symbolic link, with its owner and mode. A nil Entry is a missing one.
type Entry struct {
	Mode    fs.FileMode `json:"mode"`
	UID     int         `json:"uid"`
	GID     int         `json:"gid"`
	Content []byte      `json:"content,omitempty"`
	Link    string      `json:"link,omitempty"`
}

// Stat returns what is at path, without its content. It does not follow a link.
func Stat(path string) (*Entry, error) {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	e := &Entry{Mode: info.Mode(), UID: int(stat.Uid), GID: int(stat.Gid)}
	if e.IsLink() {
		e.Link, err = os.Readlink(path)
	}
	return e, err
}

// Read is Stat with a file's content.
func Read(path string) (*Entry, error) {
	e, err := Stat(path)
	if e.IsFile() {
		e.Content, err = os.ReadFile(path)
	}
	return e, err
}

// IsFile reports whether e is a regular file.
func (e *Entry) IsFile() bool { return e != nil && e.Mode.IsRegular() }

// IsDir reports whether e is a folder.
func (e *Entry) IsDir() bool { return e != nil && e.Mode.IsDir() }

// IsLink reports whether e is a symbolic link.
func (e *Entry) IsLink() bool { return e != nil && e.Mode&fs.ModeSymlink != 0 }

// Equal reports whether two entries are alike in every way.
func (e *Entry) Equal(o *Entry) bool {
	if e == nil || o == nil {
		return e == o
	}
	return e.Mode == o.Mode && e.UID == o.UID && e.GID == o.GID && e.Link == o.Link && bytes.Equal(e.Content, o.Content)
}

// Put makes path what e describes, whole or not at all, and makes its parents. It leaves what is
// already right untouched, and never removes a folder that holds anything.
func (e *Entry) Put(path string) error {
	if info, err := os.Lstat(path); e == nil && err == nil {
		return os.Remove(path)
	} else if e == nil {
		return nil
	} else if err == nil && (!e.IsFile() || info.Size() == int64(len(e.Content))) {
		if old, err := Read(path); err == nil && old.Equal(e) {
			return nil
		}
	}
	return e.put(path, bytes.NewReader(e.Content))
}

// Copy puts what is at source, of any size, at target. Of a folder it copies no files.
func Copy(source, target string) error {
	e, err := Stat(source)
	if err != nil {
		return err
	} else if e.IsDir() || e.IsLink() {
		return e.put(target, nil)
	}
	in, err := os.Open(source)
	if err != nil {
		return err
	}
	defer in.Close()
	return e.put(target, in)
}

func (e *Entry) put(path string, content io.Reader) error {
	old, err := Stat(path)
	if err != nil {
		return err
	} else if old.IsDir() && e.IsDir() {
		return e.setAttributes(path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	temp := filepath.Join(filepath.Dir(path), TempName)
	_ = os.Remove(temp) // left by a power cut, if it is there
	defer os.Remove(temp)
	if err := e.create(temp, content); err != nil {
		return err
	}
	if err := e.setAttributes(temp); err != nil {
		return err
	}
	if old != nil && old.IsDir() != e.IsDir() {
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	if err := os.Rename(temp, path); err != nil {
		return err
	}
	return syncParent(path)
}

func (e *Entry) create(path string, content io.Reader) error {
	if e.IsDir() {
		return os.Mkdir(path, 0o700)
	} else if e.IsLink() {
		return os.Symlink(e.Link, path)
	}
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, content)
	return errors.Join(err, out.Sync(), out.Close())
}

func (e *Entry) setAttributes(path string) error {
	if err := os.Lchown(path, e.UID, e.GID); err != nil || e.IsLink() {
		return err
	}
	return os.Chmod(path, e.Mode) // second, because a change of owner clears setuid
}
