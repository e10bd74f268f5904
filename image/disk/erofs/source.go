package erofs

import (
	"fmt"
	"io/fs"
	"path"
	"time"

	goerofs "github.com/erofs/go-erofs"

	"kiln/image/root/tree"
)

// source shows a tree as the fs.FS that the library copies from: its only way to take contents
// without spooling them to a temporary file.
type source struct {
	nodes    map[string]*node
	children map[string][]fs.DirEntry
}

func newSource(root *tree.Tree, seconds uint64) source {
	s := source{map[string]*node{}, map[string][]fs.DirEntry{}}
	top, _ := root.Lstat("/")
	s.nodes["."] = &node{Entry: top, seconds: seconds, links: 2}
	for _, e := range root.Under("/") {
		name, n := e.Path[1:], &node{Entry: e, seconds: seconds, links: 1}
		parent := path.Dir(name)
		if e.Mode.IsDir() {
			n.links++
			s.nodes[parent].links++
		}
		s.nodes[name] = n
		s.children[parent] = append(s.children[parent], fs.FileInfoToDirEntry(n))
	}
	return s
}

func (s source) Open(name string) (fs.File, error) {
	n, ok := s.nodes[name]
	if !ok {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return &file{node: n}, nil
}

func (s source) ReadDir(name string) ([]fs.DirEntry, error) { return s.children[name], nil }

func (s source) ReadLink(name string) (string, error) { return s.nodes[name].Link, nil }

// node is an entry as an fs.FileInfo.
type node struct {
	tree.Entry
	seconds uint64
	links   int
}

func (n *node) Name() string       { return path.Base(n.Path) }
func (n *node) Size() int64        { return n.Content.Size }
func (n *node) Mode() fs.FileMode  { return n.Entry.Mode }
func (n *node) ModTime() time.Time { return time.Unix(int64(n.seconds), 0) }
func (n *node) IsDir() bool        { return n.Entry.Mode.IsDir() }
func (n *node) Sys() any {
	return &goerofs.Stat{UID: uint32(n.UID), GID: uint32(n.GID), Mtime: n.seconds, Nlink: n.links}
}

// file opens its content at the first read, because the library opens every file before it reads any.
type file struct {
	node   *node
	reader tree.Reader
	read   int64
}

func (f *file) Stat() (fs.FileInfo, error) { return f.node, nil }

func (f *file) Read(p []byte) (n int, err error) {
	if f.reader.SectionReader == nil {
		if f.reader, err = f.node.Content.Open(); err != nil {
			return 0, err
		}
	}
	n, err = f.reader.Read(p)
	f.read += int64(n)
	if err != nil && f.read < f.node.Size() {
		// Not a bare EOF, which the library would take for the end of a small file.
		return n, fmt.Errorf("the content from %s ends early: %w", f.node.Origin, err)
	}
	return n, err
}

func (f *file) Close() error { return f.reader.Close() }
