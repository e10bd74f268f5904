package addon

import (
	"reflect"
	"slices"
	"strconv"
	"strings"

	"helm.sh/helm/v3/pkg/chartutil"
	"k8s.io/client-go/kubernetes/scheme"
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

// capabilities describes the baked cluster to a chart. Helm's default lists every API that ever
// was, so charts would choose removed ones.
func (r *renderer) capabilities() *chartutil.Capabilities {
	apis := append(apiNames("apiregistration.k8s.io/v1", "APIService"), r.customAPIs...)
	apis = append(apis, apiNames("k3s.cattle.io/v1", "Addon")...)
	if slices.Contains(r.Components, helmController) {
		apis = append(apis, apiNames(helmGroup+"/v1", "HelmChart")...)
	}
	for kind, t := range scheme.Scheme.AllKnownTypes() {
		_, isObject := t.FieldByName("ObjectMeta")
		stable := !strings.Contains(kind.Version, "alpha") && !strings.Contains(kind.Version, "beta")
		if introduced, _ := lifetime(t); isObject && stable && introduced <= r.kube.Minor() {
			apis = append(apis, apiNames(kind.GroupVersion().String(), kind.Kind)...)
		}
	}
	slices.Sort(apis)
	capabilities := chartutil.DefaultCapabilities.Copy()
	capabilities.APIVersions = slices.Compact(apis)
	capabilities.KubeVersion = chartutil.KubeVersion{
		Version: "v" + r.kube.String(), Major: strconv.FormatUint(r.kube.Major(), 10), Minor: strconv.FormatUint(r.kube.Minor(), 10),
	}
	return capabilities
}

// apiNames returns the two ways in which a chart may ask for a kind.
func apiNames(apiVersion, kind string) []string { return []string{apiVersion, apiVersion + "/" + kind} }

// definedAPIs returns what the CRDs among objects add to the API.
func definedAPIs(objects []object) []string {
	var apis []string
	for _, o := range objects {
		if o.kind() != "CustomResourceDefinition" {
			continue
		}
		versions, _ := o.get("spec", "versions").([]any)
		for _, item := range versions {
			version, _ := item.(map[string]any)
			if name, ok := version["name"].(string); ok && version["served"] == true {
				apis = append(apis, apiNames(o.text("spec", "group")+"/"+name, o.text("spec", "names", "kind"))...)
			}
		}
	}
	return apis
}
