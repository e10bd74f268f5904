package addon

import (
	"slices"

	"kiln/internal/diag"
	"kiln/internal/kubeobject"
	"kiln/k3s"
)

// parse returns the sound objects in a file, and adds its faults to findings.
func parse(file string, data []byte, findings *diag.List) []object {
	var objects []object
	for _, o := range kubeobject.Parse(file, data, findings) {
		objects = append(objects, object{body: o.Body, source: o.Source, node: o.Node})
	}
	return objects
}

// checkAgainstImage reports the objects, of all addons, that nothing in the image would act on.
func (r *renderer) checkAgainstImage(objects []object) {
	shared := make([]kubeobject.Object, len(objects))
	for i, o := range objects {
		shared[i] = o.shared()
	}
	kubeobject.Cluster{
		HelmController: slices.Contains(r.Components, helmController),
		NetworkPolicy:  k3s.EnforcesNetworkPolicy(r.Components, r.Flannel),
		LocalStorage:   slices.Contains(r.Components, "local-storage"),
	}.Check(shared, &r.findings)
}
