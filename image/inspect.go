package image

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/internal/progress"
)

// Info is what an image holds.
type Info struct {
	Format  int       `json:"format"`
	Name    string    `json:"name"`
	Version string    `json:"version"`
	Board   string    `json:"board"`
	Arch    string    `json:"arch"`
	Date    time.Time `json:"date"`
	Kernel  string    `json:"kernel"`
	K3s     K3sInfo   `json:"k3s"`
	// Components, Omitted, Addons and Images hold names.
	Components []string `json:"components"`
	Omitted    []string `json:"omitted"`
	Addons     []string `json:"addons"`
	Images     []string `json:"images"`
	RootHash   string   `json:"rootHash"`
	// RootSize and MinDiskSize are in bytes.
	RootSize    int64  `json:"rootSize"`
	MinDiskSize int64  `json:"minDiskSize"`
	Items       []Item `json:"items"`
}

// K3sInfo says which k3s an image holds.
type K3sInfo struct {
	Version string `json:"version"`
	Source  string `json:"source"`
}

// Item is one thing in an image.
type Item struct {
	// Kind is component, addon, image, key, config, file or package.
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Version changes whenever the item does: a package's version, or a digest.
	Version string `json:"version,omitempty"`
	// Mode is an addon's mode, or a file's.
	Mode string `json:"mode,omitempty"`
	Size int64  `json:"size,omitempty"`
	// Value is a setting of the baked config, with secrets masked, or a link's target.
	Value string `json:"value,omitempty"`
	// hidden sums up the baked config. It is not shown, as a weak password could be guessed from it.
	hidden [sha256.Size]byte
}

// Inspect reads an update, or a raw image that may be compressed, without booting it.
func Inspect(ctx context.Context, file string, out io.Writer) (*Info, error) {
	read := open
	if isUpdate(file) {
		read = openUpdate
	}
	built, err := read(ctx, file, progress.New(out))
	if err != nil {
		return nil, err
	}
	defer built.Close()
	m := built.Manifest
	info := &Info{
		Format: m.Format, Name: m.Name, Version: m.Version, Board: m.Board, Arch: m.Arch, Date: m.Date, Kernel: m.Kernel,
		K3s: K3sInfo{m.K3s.Version, m.K3s.Source}, Omitted: omitted(m.Components),
		RootHash: built.RootHash, RootSize: built.HashOffset(), MinDiskSize: built.MinDiskSize(),
	}
	if info.Items, err = items(m, built.Root); err != nil {
		return nil, err
	}
	info.Components, info.Addons, info.Images = info.names("component"), info.names("addon"), info.names("image")
	return info, nil
}

func items(m *manifest.Manifest, root fs.FS) ([]Item, error) {
	var all []Item
	for _, name := range m.Components {
		all = append(all, Item{Kind: "component", Name: name})
	}
	for _, addon := range m.Addons {
		var text []byte
		for _, part := range append([]manifest.Hook{{Name: addon.Name}}, addon.Hooks...) {
			data, err := fs.ReadFile(root, path.Join(layout.AddonsDir, part.Name+".yaml")[1:])
			if err != nil {
				return nil, err
			}
			text = append(text, data...)
		}
		digest := fmt.Sprintf("sha256:%x", sha256.Sum256(text))
		all = append(all, Item{Kind: "addon", Name: addon.Name, Version: digest, Mode: addon.Mode, Size: int64(len(text))})
	}
	for _, image := range m.Images {
		all = append(all, Item{Kind: "image", Name: image.Name, Version: image.Digest, Size: image.Size})
	}
	for _, key := range m.PublicKeys {
		all = append(all, Item{Kind: "key", Name: key})
	}
	config, configErr := configItems(m, root)
	files, filesErr := fileItems(m, root)
	if err := errors.Join(configErr, filesErr); err != nil {
		return nil, err
	}
	all = slices.Concat(all, config, files)
	for _, p := range m.Packages {
		all = append(all, Item{Kind: "package", Name: p.Name, Version: p.Version, Size: p.Size})
	}
	return all, nil
}

// fileItems describes what the spec's files supplied, by their paths on a node.
func fileItems(m *manifest.Manifest, root fs.FS) (items []Item, _ error) {
	for _, name := range m.Files {
		if _, err := fs.Lstat(root, path.Join(layout.FactoryDir, name)[1:]); err == nil {
			continue // only the mount point of a persisted file
		}
		item, err := fileItem(root, strings.TrimPrefix(name, "/"))
		if err != nil {
			return nil, err
		}
		item.Kind, item.Name = "file", strings.TrimPrefix(name, layout.FactoryDir)
		items = append(items, item)
	}
	return items, nil
}

func fileItem(root fs.FS, name string) (Item, error) {
	info, err := fs.Lstat(root, name)
	if err != nil {
		return Item{}, err
	}
	if info.Mode().Type() == fs.ModeSymlink {
		target, err := fs.ReadLink(root, name)
		return Item{Mode: "link", Value: target}, err
	}
	f, err := root.Open(name)
	if err != nil {
		return Item{}, err
	}
	defer f.Close()
	sum := sha256.New()
	size, err := io.Copy(sum, f)
	digest := fmt.Sprintf("sha256:%x", sum.Sum(nil))
	return Item{Version: digest, Mode: fmt.Sprintf("%04o", info.Mode().Perm()), Size: size}, err
}

func (info *Info) names(kind string) []string {
	names := []string{}
	for _, item := range info.Items {
		if item.Kind == kind {
			names = append(names, item.Name)
		}
	}
	return names
}

// Change is an item that differs between two images. Old is nil if it came, and New if it went.
type Change struct {
	Old *Item `json:"old"`
	New *Item `json:"new"`
}

// Diff lists the items that went or changed from one image to the next, and then those that came.
func Diff(from, to *Info) []Change {
	type key struct{ kind, name string }
	index := func(items []Item) map[key]*Item {
		byKey := map[key]*Item{}
		for i, item := range items {
			byKey[key{item.Kind, item.Name}] = &items[i]
		}
		return byKey
	}
	before, after := index(from.Items), index(to.Items)
	changes := []Change{}
	for _, old := range from.Items {
		if now := after[key{old.Kind, old.Name}]; now == nil || *now != old {
			changes = append(changes, Change{&old, now})
		}
	}
	for _, now := range to.Items {
		if before[key{now.Kind, now.Name}] == nil {
			changes = append(changes, Change{nil, &now})
		}
	}
	return changes
}
