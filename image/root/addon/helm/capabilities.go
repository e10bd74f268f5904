package helm

import (
	"slices"
	"strconv"

	"helm.sh/helm/v3/pkg/chartutil"

	"kiln/internal/jsonvalue"
	"kiln/internal/kubeobject"
)

// capabilities stand in place of Helm's default, which lists every API that ever was, so that charts
// would choose removed ones.
func (c Cluster) capabilities(crds []kubeobject.Object) *chartutil.Capabilities {
	capabilities := chartutil.DefaultCapabilities.Copy()
	capabilities.APIVersions = slices.Concat(c.APIs, DefinedAPIs(crds))
	capabilities.KubeVersion = chartutil.KubeVersion{
		Version: "v" + c.Version.String(),
		Major:   strconv.FormatUint(c.Version.Major(), 10),
		Minor:   strconv.FormatUint(c.Version.Minor(), 10),
	}
	return capabilities
}

// APINames returns the two ways in which a chart may ask for a kind.
func APINames(apiVersion, kind string) []string { return []string{apiVersion, apiVersion + "/" + kind} }

// DefinedAPIs returns what the CRDs among objects add to the API.
func DefinedAPIs(objects []kubeobject.Object) []string {
	var apis []string
	for _, o := range objects {
		if o.Kind() != "CustomResourceDefinition" {
			continue
		}
		for _, version := range jsonvalue.Object(o.Body).Items("spec", "versions") {
			if name, ok := version["name"].(string); ok && version["served"] == true {
				apis = append(apis, APINames(o.Text("spec", "group")+"/"+name, o.Text("spec", "names", "kind"))...)
			}
		}
	}
	return apis
}
