// Package helm does for an addon's chart what the helm command would: pull, template and package,
// with the same result in every build.
package helm

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/chartutil"

	"kiln/image/input/fetch"
	"kiln/image/input/oci"
	"kiln/image/spec"
	"kiln/image/spec/lock"
	"kiln/internal/diag"
	"kiln/internal/kubeobject"
)

// Loader reads charts from files, repositories and registries.
type Loader struct {
	Fetch *fetch.Client
	Lock  *lock.Lock
	OCI   *oci.Store
}

// Cluster is what a chart can learn of the cluster that it is rendered for.
type Cluster struct {
	Version *semver.Version
	// APIs holds what APINames returns for each kind that is served.
	APIs []string
}

// maxReleaseName is Helm's limit.
const maxReleaseName = 53

// Release is a chart with all that its templates see. It takes the addon's name.
type Release struct {
	Name, Namespace string
	At              diag.Pos
	Values          map[string]any
	chart           *chart.Chart
	cluster         Cluster
}

// ChartName returns the name that the chart gives itself.
func (rel Release) ChartName() string { return rel.chart.Name() }

// Load reads and checks an addon's chart and values.
func (l Loader) Load(ctx context.Context, a spec.Addon, cluster Cluster, findings *diag.List) (Release, error) {
	rel := Release{Name: a.Name, Namespace: cmp.Or(a.Chart.Namespace, "default"), At: a.Chart.At, cluster: cluster}
	if len(rel.Name) > maxReleaseName {
		return rel, diag.Errorf(a.At, "the name of an addon with a chart is its release's, "+
			"which Helm limits to %d characters; shorten it", maxReleaseName)
	}
	if !kubeobject.DNSLabel.MatchString(rel.Namespace) {
		return rel, diag.Errorf(rel.At, "Kubernetes would reject the namespace %q; "+
			"use up to 63 lower-case letters, digits and inner hyphens", rel.Namespace)
	}
	var err error
	if rel.chart, err = l.loadChart(ctx, a.Chart); err == nil {
		err = checkChart(a.Chart, rel.chart, cluster.Version.Original())
	}
	if err != nil {
		return rel, diag.Errorf(rel.At, "%s", oneLine(err))
	}
	rel.Values, err = readValues(a.Chart, findings)
	return rel, err
}

func (l Loader) loadChart(ctx context.Context, c *spec.Chart) (*chart.Chart, error) {
	path := string(c.Path)
	if c.Repo != "" {
		blob, err := l.pullChart(ctx, c)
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

func checkChart(c *spec.Chart, loaded *chart.Chart, kubeVersion string) error {
	about := loaded.Metadata
	switch {
	case about.Type == "library":
		return fmt.Errorf("%s is a library chart, which cannot be installed", about.Name)
	case about.KubeVersion != "" && !chartutil.IsCompatibleRange(about.KubeVersion, kubeVersion):
		return fmt.Errorf("chart %s %s needs Kubernetes %s, and the image has %s; choose another version of either",
			about.Name, about.Version, about.KubeVersion, kubeVersion)
	case c.Path != "" && c.Name != "" && c.Name != about.Name:
		return fmt.Errorf("the chart at this path is %s, not %s; remove name, which is for charts in a repo",
			about.Name, c.Name)
	case c.Path != "" && c.Version != "" && !chartutil.IsCompatibleRange(c.Version, about.Version):
		return fmt.Errorf("the chart at this path has version %s, not %s; correct or remove version",
			about.Version, c.Version)
	}
	for _, needed := range about.Dependencies {
		if !slices.ContainsFunc(loaded.Dependencies(), func(d *chart.Chart) bool { return d.Name() == needed.Name }) {
			return fmt.Errorf("chart %s needs chart %s in its charts folder; run `helm dependency build` there",
				about.Name, needed.Name)
		}
	}
	return nil
}

// oneLine suits Helm's messages, which may be lists, to a diagnostic.
func oneLine(err error) string { return strings.Join(strings.Fields(err.Error()), " ") }

// Pack is `helm package` without the clock.
func (rel Release) Pack() ([]byte, error) {
	var out bytes.Buffer
	zipper := gzip.NewWriter(&out)
	archive := tar.NewWriter(zipper)
	byName := func(a, b *chart.File) int { return strings.Compare(a.Name, b.Name) }
	for _, f := range slices.SortedFunc(slices.Values(rel.chart.Raw), byName) {
		header := &tar.Header{Name: path.Join(rel.ChartName(), f.Name), Mode: 0o644, Size: int64(len(f.Data))}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(f.Data); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), zipper.Close())
	return out.Bytes(), err
}
