package rootfs

import (
	"path"
	"slices"

	"kiln/image/root/tree"
	"kiln/internal/diag"
	"kiln/internal/layout"
)

// moveToFactory leaves empty mount points for all that lives on state, and keeps what they held for
// the node to copy there.
func (a *assembly) moveToFactory() error {
	for i, name := range a.Spec.Persist {
		if e, ok := a.Root.Lstat(name); ok && (e.IsLink() || e.Path != path.Clean(name)) {
			return diag.Errorf(a.Spec.Places.At("persist[%d]", i),
				"cannot persist %s: it is a symbolic link, or behind one; name a real file or folder", name)
		}
	}
	persisted := slices.Concat(a.Spec.Distribution().Persisted(), layout.OwnPersisted, a.Spec.Persist)
	for _, name := range sortedSet(persisted) {
		if name = path.Clean(name); !slices.ContainsFunc(a.Persist, func(dir string) bool { return within(name, dir) }) {
			a.Persist = append(a.Persist, name)
		}
	}
	for _, name := range slices.Concat(layout.StateDirs, a.Persist) {
		top, ok := a.Root.Lstat(name)
		if !ok {
			top = tree.Dir(name, 0o755, tree.Own)
		}
		moved := append([]tree.Entry{top}, a.Root.Under(name)...)
		for i := range moved {
			moved[i].Path = layout.FactoryDir + moved[i].Path
		}
		a.Root.Remove(name)
		top.Content = tree.Content{}
		if err := a.Root.Put(append(moved, top)...); err != nil {
			return err
		}
	}
	return nil
}
