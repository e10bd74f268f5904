package addon

import (
	"reflect"
	"slices"
	"strings"

	"k8s.io/client-go/kubernetes/scheme"

	"kiln/image/root/addon/helm"
	"kiln/k3s"
)

// lifetime returns the minor versions of Kubernetes that brought and removed a type, or 0 for either.
func lifetime(t reflect.Type) (introduced, removed uint64) {
	value := reflect.New(t).Interface()
	if v, ok := value.(interface{ APILifecycleIntroduced() (int, int) }); ok {
		_, minor := v.APILifecycleIntroduced()
		introduced = uint64(minor)
	}
	if v, ok := value.(interface{ APILifecycleRemoved() (int, int) }); ok {
		_, minor := v.APILifecycleRemoved()
		removed = uint64(minor)
	}
	return introduced, removed
}

// cluster describes the baked cluster to a chart.
func (r *renderer) cluster() helm.Cluster {
	apis := append(helm.APINames("apiregistration.k8s.io/v1", "APIService"), r.customAPIs...)
	apis = append(apis, helm.APINames(k3s.AddonAPIVersion, "Addon")...)
	if slices.Contains(r.Components, helmController) {
		apis = append(apis, helm.APINames(k3s.HelmGroup+"/v1", "HelmChart")...)
	}
	for kind, t := range scheme.Scheme.AllKnownTypes() {
		_, isObject := t.FieldByName("ObjectMeta")
		stable := !strings.Contains(kind.Version, "alpha") && !strings.Contains(kind.Version, "beta")
		if introduced, _ := lifetime(t); isObject && stable && introduced <= r.kube.Minor() {
			apis = append(apis, helm.APINames(kind.GroupVersion().String(), kind.Kind)...)
		}
	}
	slices.Sort(apis)
	return helm.Cluster{Version: r.kube, APIs: slices.Compact(apis)}
}
