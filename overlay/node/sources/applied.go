package sources

import (
	"bytes"
	"crypto/sha256"
	"path"
	"slices"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/overlay/config/plan"
)

const (
	// AppliedName is what diagnostics call the config that kiln apply has sent.
	AppliedName = "kiln apply"
	appliedFile = layout.StateDir + "/applied.json"
)

// Applied is a config from kiln apply. It takes the place of the user data and the config partition, which
// the node may be unable to write, so that what it leaves out does not live on in them.
type Applied struct {
	Data []byte `json:"data"`
	// Replaced has the SHA-256 that each of those sources had at the time, by its name. It is nil if the
	// record is damaged, and then none is read.
	Replaced map[string][]byte `json:"replaced"`
}

func (l *Local) readApplied() {
	if err := store.Load(l.root+appliedFile, &l.Applied); err != nil {
		l.Faults.Errorf(diag.Pos{File: AppliedName}, "%v, or run kiln apply", err)
		l.Applied = &Applied{} // the sources that it replaced may hold keys that were revoked
	}
}

// Replace makes data the applied config, until the node's disk is read again.
func (l *Local) Replace(fetched []plan.Source, data []byte) {
	a := &Applied{Data: data, Replaced: map[string][]byte{}}
	for _, s := range slices.Concat(fetched, l.Partition) {
		a.Replaced[s.Name] = digest(s.Data)
	}
	l.Use(a)
}

// Use is Replace for an Applied that has been made.
func (l *Local) Use(a *Applied) {
	l.Applied = a
	l.Faults = slices.DeleteFunc(l.Faults, func(d diag.Diagnostic) bool { return d.File == AppliedName })
}

// Save has Read find a.
func (a *Applied) Save(root string) error { return store.Save(root+appliedFile, a) }

func (a *Applied) source() plan.Source { return plan.Source{Name: AppliedName, Data: a.Data} }

// replaces leaves a drop-in that has been written since, which is the way back into a node whose keys are lost.
func (a *Applied) replaces(s plan.Source) bool {
	if path.Dir(s.Name) == partitionDropins {
		return !a.isNew(s)
	}
	return s.Kind == plan.Config || s.Kind == ""
}

func (a *Applied) isNew(s plan.Source) bool {
	return a.Replaced != nil && !bytes.Equal(a.Replaced[s.Name], digest(s.Data))
}

// Unread warns of each source that has been edited in vain.
func (l *Local) Unread(fetched []plan.Source) (found diag.List) {
	for _, s := range slices.Concat(fetched, l.Partition) {
		if a := l.Applied; a != nil && a.replaces(s) && a.isNew(s) && !bytes.Equal(s.Data, a.Data) {
			found.Warnf(diag.Pos{File: s.Name}, "this has changed, but is not read, as kiln apply has replaced it; "+
				"make the change in the cluster file, or in %s", partitionDropins)
		}
	}
	return found
}

func digest(data []byte) []byte {
	sum := sha256.Sum256(data)
	return sum[:]
}
