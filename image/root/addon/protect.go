package addon

import (
	"kiln/image/spec"
	"kiln/internal/kubeobject"
	"kiln/internal/manifest"
)

const (
	pruneLabel = kubeobject.PruneLabel
	pruneAll   = "all"
)

// protect keeps k3s from ever deleting an object that may hold data. A label that the user set
// stands. An implied namespace is kept even under prune: all, since others may have moved in.
func protect(o object, a spec.Addon) {
	if o.Text("metadata", "labels", pruneLabel) != "" {
		return
	}
	if a.Mode == manifest.ModeOnce || isImplied(o) || o.HoldsData() && a.Prune != pruneAll {
		o.Map("metadata", "labels")[pruneLabel] = "false"
	}
}
