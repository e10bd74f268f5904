package addon

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chart"
	"sigs.k8s.io/yaml"

	"kiln/image/root/tree"
	"kiln/internal/diag"
	"kiln/internal/layout"
)

const (
	helmController = "helm-controller"
	helmGroup      = "helm.cattle.io"
	// staticCharts is where k3s serves its charts folder. Its Helm job fills in the address.
	staticCharts = "https://%{KUBERNETES_API}%/static/charts/"
)

// installInCluster bakes a chart's archive, with a HelmChart that has k3s install it. The chart is
// rendered all the same, to check its values and find its images.
func (r *renderer) installInCluster(rel release) (installation, error) {
	if !slices.Contains(r.Components, helmController) {
		return installation{}, diag.Errorf(rel.at, "chart.install: cluster needs k3s's Helm controller; add %s to components", helmController)
	}
	// Helm takes some documents that k3s would not, so their faults are its to judge.
	rendered, err := rel.render(nil, new(diag.List))
	if err != nil {
		return installation{}, err
	}
	rendered = slices.DeleteFunc(rendered, func(o object) bool {
		return o.isHook() && !slices.ContainsFunc([]string{"install", "upgrade", "delete"}, o.hookOn)
	})
	archive, packErr := pack(rel.chart)
	values, valuesErr := yaml.Marshal(rel.values)
	if err := errors.Join(packErr, valuesErr); err != nil {
		return installation{}, diag.Errorf(rel.at, "cannot pack chart %s: %v", rel.chart.Name(), err)
	}
	// A new name changes the HelmChart, which is what makes k3s upgrade the release.
	sum := sha256.Sum256(archive)
	file := fmt.Sprintf("kiln-%s-%x.tgz", rel.name, sum[:6])
	r.result.Entries = append(r.result.Entries, tree.File(path.Join(layout.ChartsDir, file), 0o644, tree.Bytes(archive), "addon "+rel.name))
	helmChart := map[string]any{
		"apiVersion": helmGroup + "/v1",
		"kind":       "HelmChart",
		"metadata":   map[string]any{"name": rel.name, "namespace": "kube-system"},
		"spec": map[string]any{
			"chart":           staticCharts + file,
			"targetNamespace": rel.namespace,
			"createNamespace": true,
			"valuesContent":   string(values),
			// By default a failed release is uninstalled, claims and all.
			"failurePolicy": "abort",
			// With no flannel this chart may be the network, so its job must do without one.
			"bootstrap": r.Flannel == "none",
		},
	}
	return installation{objects: []object{{body: helmChart, source: rel.at}}, indirect: rendered}, nil
}

// pack is `helm package` without the clock.
func pack(c *chart.Chart) ([]byte, error) {
	var out bytes.Buffer
	zipper := gzip.NewWriter(&out)
	archive := tar.NewWriter(zipper)
	files := slices.SortedFunc(slices.Values(c.Raw), func(a, b *chart.File) int { return strings.Compare(a.Name, b.Name) })
	for _, f := range files {
		if err := archive.WriteHeader(&tar.Header{Name: path.Join(c.Name(), f.Name), Mode: 0o644, Size: int64(len(f.Data))}); err != nil {
			return nil, err
		}
		if _, err := archive.Write(f.Data); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), zipper.Close())
	return out.Bytes(), err
}
