package uki

import (
	"bytes"
	"fmt"
	"io/fs"
	"strings"

	"kiln/image/root/tree"
)

const cpioHeaderSize = 110

// File types in a cpio mode.
const (
	cpioDevice  = 0o020000
	cpioDir     = 0o040000
	cpioRegular = 0o100000
	cpioLink    = 0o120000
)

// Initramfs returns a tree as a cpio archive in the kernel's "newc" format. It is not compressed:
// most of it is modules, which are already.
func Initramfs(t *tree.Tree) (tree.Content, error) {
	var a archive
	// The Go runtime needs one of these before the init can mount /dev.
	a.add("dev", cpioDir|0o755, 0, 0, nil)
	a.add("dev/console", cpioDevice|0o600, 5, 1, nil)
	a.add("dev/null", cpioDevice|0o666, 1, 3, nil)
	for _, e := range t.Under("/") {
		name, perm := e.Path[1:], e.Mode.Perm()
		switch {
		case e.Mode.IsDir():
			a.add(name, cpioDir|perm, 0, 0, nil)
		case e.IsLink():
			a.add(name, cpioLink|perm, 0, 0, []byte(e.Link))
		default:
			data, err := e.Content.ReadAll()
			if err != nil {
				return tree.Content{}, fmt.Errorf("cannot read %s for the initramfs: %w", e.Path, err)
			}
			a.add(name, cpioRegular|perm, 0, 0, data)
		}
	}
	a.add("TRAILER!!!", 0, 0, 0, nil)
	return tree.Bytes(a.Bytes()), nil
}

type archive struct {
	bytes.Buffer
	inodes int
}

func (a *archive) add(name string, mode fs.FileMode, major, minor int, data []byte) {
	a.inodes++
	name += "\x00"
	if strings.HasPrefix(name, "kernel/x86/microcode/") {
		// CPUs read microcode in place, and want it on a 16-byte boundary.
		name += strings.Repeat("\x00", -(a.Len()+cpioHeaderSize+len(name))&15)
	}
	a.WriteString("070701")
	// Inode, mode, owner, group, links, time, size, two pairs of device numbers, name size, checksum.
	for _, field := range []int{a.inodes, int(mode), 0, 0, 1, 0, len(data), 0, 0, major, minor, len(name), 0} {
		fmt.Fprintf(a, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name), data} {
		a.Write(part)
		a.Write(make([]byte, -a.Len()&3))
	}
}
