package kubeobject

import (
	"slices"
	"strings"
)

// PruneLabel with the value "false" stops k3s from deleting an object that has left its manifest.
const PruneLabel = "objectset.rio.cattle.io/prune"

var dataKinds = []string{"Namespace", "PersistentVolume", "PersistentVolumeClaim", "CustomResourceDefinition"}

// HoldsData reports whether deleting the object might lose what no manifest can bring back.
func (o Object) HoldsData() bool {
	policy := strings.TrimSpace(o.Text("metadata", "annotations", "helm.sh/resource-policy"))
	return !o.IsBuiltIn() || slices.Contains(dataKinds, o.Kind()) || strings.EqualFold(policy, "keep")
}
