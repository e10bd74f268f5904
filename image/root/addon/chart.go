package addon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/chartutil"

	"kiln/image/spec"
	"kiln/internal/diag"
	"kiln/internal/kubeobject"
)

// maxReleaseName is Helm's limit.
const maxReleaseName = 53

// release is a chart with all that its templates see. It takes the addon's name.
type release struct {
	name, namespace string
	at              diag.Pos
	chart           *chart.Chart
	values          map[string]any
	capabilities    *chartutil.Capabilities
}

// installation is what a chart adds to its addon.
type installation struct {
	objects []object
	hooks   []hook
	// crds are those of its crds folder, which Helm installs before any hook.
	crds []object
	// indirect are the objects that k3s's Helm controller will make.
	indirect []object
}

func (r *renderer) installChart(ctx context.Context, a spec.Addon) (installation, error) {
	rel, err := r.newRelease(ctx, a)
	if err != nil {
		return installation{}, err
	}
	if a.Chart.Install == "cluster" {
		return r.installInCluster(rel)
	}
	objects, err := rel.renderStable(&r.findings)
	if err != nil {
		return installation{}, err
	}
	if len(objects) == 0 && r.findings.Err() == nil {
		r.findings.Errorf(rel.at, "chart %s renders no objects, so nodes would delete all that it made; "+
			"check its values, or remove the addon", rel.chart.Name())
	}
	objects, hooks, err := adoptHooks(objects)
	if err != nil {
		return installation{}, err
	}
	if !slices.Contains([]string{"default", "kube-system", "kube-public", "kube-node-lease"}, rel.namespace) {
		body := map[string]any{"apiVersion": "v1", "kind": "Namespace", "metadata": map[string]any{"name": rel.namespace}}
		objects = append(objects, object{body: body, source: rel.at, implied: true})
	}
	return installation{objects: objects, hooks: hooks, crds: readCRDs(rel.chart, new(diag.List))}, nil
}

func (r *renderer) newRelease(ctx context.Context, a spec.Addon) (release, error) {
	rel := release{name: a.Name, namespace: cmp.Or(a.Chart.Namespace, "default"), at: a.Chart.At}
	if len(rel.name) > maxReleaseName {
		return rel, diag.Errorf(a.At, "the name of an addon with a chart is its release's, which Helm limits to %d characters; shorten it", maxReleaseName)
	}
	if !kubeobject.DNSLabel.MatchString(rel.namespace) {
		return rel, diag.Errorf(rel.at, "Kubernetes would reject the namespace %q; use up to 63 lower-case letters, digits and inner hyphens", rel.namespace)
	}
	var err error
	if rel.chart, err = r.loadChart(ctx, a.Chart); err == nil {
		err = r.checkChart(a.Chart, rel.chart)
	}
	if err != nil {
		return rel, diag.Errorf(rel.at, "%s", oneLine(err))
	}
	rel.capabilities = r.capabilities()
	rel.values, err = readValues(a.Chart, &r.findings)
	return rel, err
}

func (r *renderer) loadChart(ctx context.Context, c *spec.Chart) (*chart.Chart, error) {
	path := string(c.Path)
	if c.Repo != "" {
		blob, err := r.pullChart(ctx, c)
		if err != nil {
			return nil, err
		}
		path = blob.Path
	} else if filepath.Base(path) == chartutil.ChartfileName {
		path = filepath.Dir(path)
	}
	if err := checkChartBulk(path); err != nil {
		return nil, err
	}
	loaded, err := loader.Load(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("cannot read the chart: %w; paths are relative to this file", err)
	} else if err != nil {
		return nil, fmt.Errorf("cannot load the chart %s: %w", cmp.Or(string(c.Path), c.Name), err)
	}
	return loaded, nil
}

func (r *renderer) checkChart(c *spec.Chart, loaded *chart.Chart) error {
	about := loaded.Metadata
	switch {
	case about.Type == "library":
		return fmt.Errorf("%s is a library chart, which cannot be installed", about.Name)
	case about.KubeVersion != "" && !chartutil.IsCompatibleRange(about.KubeVersion, r.KubeVersion):
		return fmt.Errorf("chart %s %s needs Kubernetes %s, and the image has %s; choose another version of either", about.Name, about.Version, about.KubeVersion, r.KubeVersion)
	case c.Path != "" && c.Name != "" && c.Name != about.Name:
		return fmt.Errorf("the chart at this path is %s, not %s; remove name, which is for charts in a repo", about.Name, c.Name)
	case c.Path != "" && c.Version != "" && !chartutil.IsCompatibleRange(c.Version, about.Version):
		return fmt.Errorf("the chart at this path has version %s, not %s; correct or remove version", about.Version, c.Version)
	}
	for _, needed := range about.Dependencies {
		if !slices.ContainsFunc(loaded.Dependencies(), func(d *chart.Chart) bool { return d.Name() == needed.Name }) {
			return fmt.Errorf("chart %s needs chart %s in its charts folder; run `helm dependency build` there", about.Name, needed.Name)
		}
	}
	return nil
}

// oneLine suits Helm's messages, which may be lists, to a diagnostic.
func oneLine(err error) string { return strings.Join(strings.Fields(err.Error()), " ") }
