package rootfs

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"kiln/image/input/debian"
	"kiln/image/root/tree"
)

// skeleton returns a tree with the links that packages' paths go through.
func skeleton(arch string) (*tree.Tree, error) {
	entries := []tree.Entry{
		tree.Dir("/run/lock", 0o755, tree.Own),
		tree.Symlink("/var/run", "../run", tree.Own),
		tree.Symlink("/var/lock", "../run/lock", tree.Own),
	}
	merged := []string{"bin", "sbin", "lib"}
	if arch == "amd64" {
		merged = append(merged, "lib64")
	}
	for _, name := range merged {
		entries = append(entries, tree.Dir("/usr/"+name, 0o755, tree.Own), tree.Symlink("/"+name, "usr/"+name, tree.Own))
	}
	t := tree.New()
	return t, t.Add(entries...)
}

func (a *assembly) unpack() (err error) {
	if a.Root, err = skeleton(a.Board.Arch); err != nil {
		return err
	}
	borrowed := borrowedPackages(a.Board)
	named := slices.Concat(a.Spec.Packages, a.Board.Packages)
	for _, p := range a.Input.Packages {
		if names(borrowed, p.Name) {
			if err := a.setAside(p); err != nil {
				return err
			}
		}
		whole := names(a.Spec.Packages, p.Name)
		onlyLicence := names(borrowed, p.Name) && !names(named, p.Name)
		for _, e := range p.Entries {
			e.Origin = debian.Origin(p.Name)
			if !isLicence(e) && (onlyLicence || pruned(e.Path, p.Name, whole)) {
				continue
			}
			if err := a.Root.Add(e); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *assembly) setAside(p debian.Package) error {
	t, err := skeleton(a.Board.Arch)
	if err != nil {
		return err
	}
	a.aside[p.Name] = t
	return t.Add(p.Entries...)
}

// borrow returns a file of a package that is set aside.
func (a *assembly) borrow(request, file string) (tree.Content, error) {
	pkg := bareName(request)
	if t := a.aside[pkg]; t != nil {
		if e, ok := t.Stat(file); ok && e.Mode.IsRegular() {
			return e.Content, nil
		}
	}
	return tree.Content{}, fmt.Errorf("board %s needs the file %s, which package %s does not have",
		a.Board.Name, file, pkg)
}

// isLicence reports whether e is a package's copyright file, or a link to the folder of another's.
func isLicence(e tree.Entry) bool {
	const docs = "/usr/share/doc"
	return path.Dir(path.Dir(e.Path)) == docs && path.Base(e.Path) == "copyright" || path.Dir(e.Path) == docs && e.IsLink()
}

// addExtra lays what is not Debian's.
func (a *assembly) addExtra() error {
	for _, e := range a.Extra {
		lay := a.Root.Add
		if old, taken := a.Root.Lstat(e.Path); taken && e.Origin == tree.Own && !e.Mode.IsDir() && !old.Mode.IsDir() &&
			(old.Origin == tree.Own || strings.HasPrefix(e.Path, "/etc/")) {
			lay = a.Root.Put
		}
		if err := lay(e); err != nil {
			return err
		}
	}
	return nil
}

// within reports whether name is dir or lies below it.
func within(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (rest == "" || rest[0] == '/')
}

// covers reports whether one of the patterns matches name, or a folder above it.
func covers(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		if !strings.ContainsAny(pattern, "*?[") {
			return within(name, pattern)
		}
		for at := name; len(at) > 1; at = path.Dir(at) {
			if ok, _ := path.Match(pattern, at); ok { // a bad pattern matches nothing
				return true
			}
		}
		return false
	})
}
