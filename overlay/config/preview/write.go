package preview

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"kiln/k3s"
	"kiln/overlay/config/plan"
)

// Write writes a plan's files under dir, and follows no link out of it. Owners and setuid bits are
// not set. Drop-ins that an earlier run left are removed, as on a node.
func Write(p *plan.Plan, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	files := filesOf(p)
	// All are written before any is moved into place, so a failure leaves the last output whole.
	temporary, suffix := map[string]string{}, rand.Text()
	defer func() {
		for _, name := range temporary {
			_ = root.Remove(name) // after a success they are gone
		}
	}()
	for i, f := range files {
		name := f.Path[1:]
		staged := fmt.Sprintf("%s/.kiln-%s-%d", path.Dir(name), suffix, i)
		temporary[name] = staged
		if err := stage(root, name, staged, f); err != nil {
			return fmt.Errorf("cannot write %s under %s: %w", f.Path, dir, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(temporary)) {
		if err := root.Rename(temporary[name], name); err != nil {
			return err
		}
	}
	old, err := fs.Glob(root.FS(), p.K3s.Distribution().DropinDir()[1:]+"/"+k3s.DropinPrefix+"*")
	for _, name := range old {
		if temporary[name] == "" {
			err = errors.Join(err, root.Remove(name))
		}
	}
	return err
}

func stage(root *os.Root, name, staged string, f plan.File) error {
	if info, err := root.Lstat(name); err == nil && info.IsDir() {
		return errors.New("a folder has that name")
	}
	if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	if err := root.WriteFile(staged, f.Content, 0o600); err != nil {
		return err
	}
	return root.Chmod(staged, f.Mode.Perm())
}

// filesOf adds to a plan's files those that a node writes from its other fields.
func filesOf(p *plan.Plan) []plan.File {
	byPath := map[string]plan.File{}
	add := func(name, content string, mode fs.FileMode) {
		byPath[name] = plan.File{Path: name, Content: []byte(content), Mode: mode}
	}
	if p.Hostname != "" {
		add("/etc/hostname", p.Hostname+"\n", 0o644)
	}
	for _, u := range p.Users {
		if len(u.Keys) > 0 {
			add("/etc/ssh/authorized_keys.d/"+u.Name, strings.Join(u.Keys, "\n")+"\n", 0o644)
		}
	}
	for _, f := range p.Files {
		byPath[f.Path] = f
	}
	for name, text := range p.K3s.Dropins {
		add(path.Join(p.K3s.Distribution().DropinDir(), name), text, 0o600)
	}
	return slices.SortedFunc(maps.Values(byPath), func(a, b plan.File) int { return strings.Compare(a.Path, b.Path) })
}
