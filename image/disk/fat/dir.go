package fat

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf16"
)

const (
	entrySize = 32
	maxName   = 255

	attrLabel    = 0x08
	attrLongName = 0x0f
	attrDir      = 0x10
	attrArchive  = 0x20
)

// longNameOffsets are where a long-name entry holds its 13 characters.
var longNameOffsets = []int{1, 3, 5, 7, 9, 14, 16, 18, 20, 22, 24, 28, 30}

type node struct {
	File
	name     string
	children []*node
	cluster  int64
}

func (n *node) isRoot() bool { return n.name == "" }

func buildTree(files []File) (*node, error) {
	root := &node{File: File{Path: "/", IsDir: true}}
	byPath := func(a, b File) int { return strings.Compare(a.Path, b.Path) }
	for _, f := range slices.SortedFunc(slices.Values(files), byPath) {
		at, names := root, strings.Split(path.Join("/", f.Path)[1:], "/")
		for i, name := range names {
			var err error
			if at, err = at.child(name, f.IsDir || i < len(names)-1); err != nil {
				return nil, err
			}
		}
		at.Parts = f.Parts
	}
	return root, nil
}

// child adds a child to a folder, or returns the subfolder that already has its name.
func (n *node) child(name string, isDir bool) (*node, error) {
	c := &node{File: File{Path: path.Join(n.Path, name), IsDir: isDir}, name: name}
	forbidden := func(r rune) bool { return r < ' ' || strings.ContainsRune(`"*:<>?\|`, r) }
	tooLong := len(utf16.Encode([]rune(name))) > maxName
	if name == "" || tooLong || strings.ContainsFunc(name, forbidden) || strings.TrimRight(name, ". ") != name {
		return nil, fmt.Errorf("FAT cannot hold the name %q", c.Path)
	}
	for _, old := range n.children {
		if !strings.EqualFold(old.name, name) {
			continue
		}
		if !old.IsDir || !isDir {
			return nil, fmt.Errorf("%s and %s are the same file on FAT", old.Path, c.Path)
		}
		return old, nil
	}
	n.children = append(n.children, c)
	return c, nil
}

// directory returns the entries of a folder.
func (w *writer) directory(n *node, parent int64) []byte {
	var data []byte
	if n.isRoot() {
		data = w.entry(w.Label, attrLabel, 0, 0)
	} else {
		data = append(w.entry(".", attrDir, n.cluster, 0), w.entry("..", attrDir, parent, 0)...)
	}
	taken := map[string]bool{}
	for _, c := range n.children {
		if short, fits := shortName(c.name, ""); fits {
			taken[short] = true
		}
	}
	for _, c := range n.children {
		short, fits := shortName(c.name, "")
		for i := 1; !fits; i++ {
			short, _ = shortName(c.name, fmt.Sprintf("~%d", i))
			fits = !taken[short]
		}
		taken[short] = true
		attr := byte(attrArchive)
		if c.IsDir {
			attr = attrDir
		}
		data = slices.Concat(data, longEntries(c.name, short), w.entry(short, attr, c.cluster, c.Size()))
	}
	return data
}

// shortName returns the 11 characters of an 8.3 name whose stem ends in tail, and whether they
// stand for the name with no loss but letter case.
func shortName(name, tail string) (short string, fits bool) {
	stem, ext := name, ""
	if dot := strings.LastIndexByte(name, '.'); dot > 0 {
		stem, ext = name[:dot], name[dot+1:]
	}
	fits = len(stem) <= 8 && len(ext) <= 3
	plain := func(r rune) rune {
		switch {
		case 'a' <= r && r <= 'z':
			return r - 'a' + 'A'
		case 'A' <= r && r <= 'Z', '0' <= r && r <= '9', r == '-', r == '_', r == '~':
			return r
		}
		fits = false
		return '_'
	}
	stem, ext = strings.Map(plain, stem), strings.Map(plain, ext)
	return fmt.Sprintf("%-8s%-3.3s", stem[:min(len(stem), 8-len(tail))]+tail, ext), fits
}

// longEntries returns the entries that spell a name, last piece first.
func longEntries(name, short string) []byte {
	var sum byte
	for _, c := range []byte(short) {
		sum = sum>>1 + sum<<7 + c
	}
	var data []byte
	number := byte(0)
	for piece := range slices.Chunk(utf16.Encode([]rune(name)), len(longNameOffsets)) {
		number++
		e := make([]byte, entrySize)
		e[0], e[11], e[13] = number, attrLongName, sum
		for i, at := range longNameOffsets {
			if i < len(piece) {
				le.PutUint16(e[at:], piece[i])
			} else if i > len(piece) {
				le.PutUint16(e[at:], 0xffff)
			}
		}
		data = slices.Concat(e, data)
	}
	data[0] |= 0x40 // marks the last piece
	return data
}

func (w *writer) entry(short string, attr byte, cluster, size int64) []byte {
	t := w.Date.UTC()
	if t.Year() < 1980 {
		t = time.Date(1980, 1, 1, 0, 0, 0, 0, time.UTC)
	}
	day := uint16((t.Year()-1980)<<9 | int(t.Month())<<5 | t.Day())
	clock := uint16(t.Hour()<<11 | t.Minute()<<5 | t.Second()/2)
	e := make([]byte, entrySize)
	copy(e, fmt.Sprintf("%-11.11s", short))
	e[11] = attr
	// Created, last read, the cluster's high half, written, the cluster's low half.
	for i, field := range []uint16{clock, day, day, uint16(cluster >> 16), clock, day, uint16(cluster)} {
		le.PutUint16(e[14+2*i:], field)
	}
	le.PutUint32(e[28:], uint32(size))
	return e
}
