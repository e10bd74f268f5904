package debian

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"pault.ag/go/debian/deb"

	"kiln/image/input/cache"
	"kiln/image/input/decompress"
	"kiln/image/root/tree"
	"kiln/image/spec/lock"
)

// An unpacked package is a folder in the cache with its files as one plain archive, and a listing of that.
const (
	unpackedKind   = "debian-package"
	unpackedFormat = 1
	dataFile       = "data.tar"
	listingFile    = "listing.json"

	maxUnpackedSize = 16 << 30
)

func unpackedKey(pin lock.Package) any { return []any{unpackedFormat, pin.SHA256} }

type listing struct {
	Date    int64
	Members []member
}

type member struct {
	Path         string
	Mode         fs.FileMode
	UID, GID     int    `json:",omitempty"`
	User, Group  string `json:",omitempty"`
	Link         string `json:",omitempty"`
	Offset, Size int64  `json:",omitempty"`
}

func (a *Archive) readUnpacked(pin lock.Package) (Package, error) {
	dir, _ := a.Cache.Derived(unpackedKind, unpackedKey(pin))
	list, err := cache.ReadJSON[listing](dir, listingFile)
	if err != nil {
		return Package{}, err
	}
	p := Package{
		Name: pin.Name, Version: pin.Version, Arch: pin.Arch, Date: time.Unix(list.Date, 0).UTC(),
		Owners: map[string]Owner{},
	}
	origin, archive := Origin(pin.Name), filepath.Join(dir, dataFile)
	for _, m := range list.Members {
		e := tree.Entry{Path: m.Path, Mode: m.Mode, UID: m.UID, GID: m.GID, Link: m.Link, Origin: origin}
		if m.Mode.IsRegular() {
			e.Content = tree.Section(archive, m.Offset, m.Size)
		}
		if m.UID != 0 || m.GID != 0 {
			p.Owners[m.Path] = Owner{m.User, m.Group}
		}
		p.Entries = append(p.Entries, e)
	}
	return p, nil
}

// unpackDeb writes a package's dataFile and listingFile into dir.
func unpackDeb(file, dir string) error {
	in, err := os.Open(file)
	if err != nil {
		return err
	}
	defer in.Close()
	packed, err := dataMember(in)
	if err != nil {
		return err
	}
	method := decompress.ForFile(packed.Name)
	if packed.Name != dataFile+method.Extension {
		return fmt.Errorf("kiln cannot read its compression, %s", path.Ext(packed.Name))
	}
	data, err := method.Open(packed.Data)
	if err != nil {
		return err
	}
	defer data.Close()
	out, err := os.Create(filepath.Join(dir, dataFile))
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(out, 256<<10)
	members, err := listMembers(io.TeeReader(data, buffered))
	if err := cmp.Or(err, buffered.Flush(), out.Close()); err != nil {
		return err
	}
	return cache.WriteJSON(dir, listingFile, listing{packed.Timestamp, members})
}

func dataMember(in io.ReaderAt) (*deb.ArEntry, error) {
	archive, err := deb.LoadAr(in)
	for err == nil {
		var entry *deb.ArEntry
		if entry, err = archive.Next(); err == nil && strings.HasPrefix(entry.Name, dataFile) {
			return entry, nil
		}
	}
	return nil, fmt.Errorf("it is no Debian package with a %s (%w)", dataFile, err)
}

// listMembers reads a tar archive to its end, and notes where each file's bytes lie.
func listMembers(r io.Reader) ([]member, error) {
	rest := &io.LimitedReader{R: r, N: maxUnpackedSize}
	archive := tar.NewReader(rest)
	var members []member
	files := map[string]member{}
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return members, nil
		}
		if err != nil {
			return nil, err
		}
		m, err := newMember(header, maxUnpackedSize-rest.N, files)
		if err != nil {
			return nil, fmt.Errorf("its entry %q %w", header.Name, err)
		}
		if m.Mode.IsRegular() {
			files[m.Path] = m
		}
		if m.Path != "/" {
			members = append(members, m)
		}
	}
}

func newMember(h *tar.Header, offset int64, files map[string]member) (member, error) {
	if slices.Contains(strings.Split(h.Name, "/"), "..") {
		return member{}, errors.New("climbs out of the root")
	}
	m := member{Path: path.Join("/", h.Name), Mode: h.FileInfo().Mode(), UID: h.Uid, GID: h.Gid}
	if h.Uid != 0 || h.Gid != 0 {
		m.User, m.Group = h.Uname, h.Gname
	}
	switch h.Typeflag {
	case tar.TypeDir:
	case tar.TypeReg:
		m.Offset, m.Size = offset, h.Size
	case tar.TypeSymlink:
		m.Mode, m.Link = fs.ModeSymlink|0o777, h.Linkname
	case tar.TypeLink:
		target, ok := files[path.Join("/", h.Linkname)]
		if !ok {
			return m, fmt.Errorf("is a hard link to %q, which is no file of the package", h.Linkname)
		}
		target.Path = m.Path
		return target, nil
	default:
		return m, errors.New("is no file, folder or link")
	}
	return m, nil
}
