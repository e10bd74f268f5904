package helm

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"sort"
	"strings"

	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/chartutil"
	"helm.sh/helm/v3/pkg/engine"
	"helm.sh/helm/v3/pkg/releaseutil"

	"kiln/internal/diag"
	"kiln/internal/kubeobject"
)

// Render does what `helm template --include-crds` does. With later, the chart sees another time.
func (rel Release) Render(later bool, findings *diag.List) ([]kubeobject.Object, error) {
	objects, err := rel.runTemplates(later, findings)
	if err != nil {
		return nil, diag.Errorf(rel.At, "cannot render chart %s: %s", rel.ChartName(), oneLine(err))
	}
	for _, o := range objects {
		if !o.IsClusterWide() && o.Text("metadata", "namespace") == "" {
			// k3s would choose default. It takes the namespace off a custom resource that has none.
			o.Map("metadata")["namespace"] = rel.Namespace
		}
	}
	// Kinds that Helm does not know come last.
	rank := func(o kubeobject.Object) uint { return uint(slices.Index(releaseutil.InstallOrder, o.Kind())) }
	slices.SortStableFunc(objects, func(a, b kubeobject.Object) int { return cmp.Compare(rank(a), rank(b)) })
	return objects, nil
}

func (rel Release) runTemplates(later bool, findings *diag.List) ([]kubeobject.Object, error) {
	// Helm and templates change charts and values in place, so each run gets its own.
	values := copyMapping(rel.Values)
	files := make([]*loader.BufferedFile, len(rel.chart.Raw))
	for i, f := range rel.chart.Raw {
		files[i] = &loader.BufferedFile{Name: f.Name, Data: f.Data}
	}
	c, err := loader.LoadFiles(files)
	if err != nil {
		return nil, err
	}
	if later {
		advanceClock(c)
	}
	if err := chartutil.ProcessDependenciesWithMerge(c, values); err != nil {
		return nil, err
	}
	objects := readCRDs(c, findings)
	options := chartutil.ReleaseOptions{Name: rel.Name, Namespace: rel.Namespace, Revision: 1, IsInstall: true}
	scope, err := chartutil.ToRenderValues(c, values, options, rel.cluster.capabilities(objects))
	if err != nil {
		return nil, err
	}
	rendered, err := engine.Render(c, scope)
	for _, name := range slices.Sorted(maps.Keys(rendered)) {
		if !strings.HasSuffix(name, "NOTES.txt") {
			objects = append(objects, parseRendered(name, rendered[name], findings)...)
		}
	}
	return objects, err
}

// CRDs returns the objects in the crds folders, which Helm installs before any hook.
func (rel Release) CRDs() []kubeobject.Object { return readCRDs(rel.chart, new(diag.List)) }

func readCRDs(c *chart.Chart, findings *diag.List) []kubeobject.Object {
	files := c.CRDObjects()
	slices.SortFunc(files, func(a, b chart.CRD) int { return strings.Compare(a.Filename, b.Filename) })
	var crds []kubeobject.Object
	for _, file := range files {
		for _, o := range kubeobject.Parse(file.Filename, file.File.Data, findings) {
			// As in Helm, the first of several subcharts that bring one CRD wins.
			if !slices.ContainsFunc(crds, func(other kubeobject.Object) bool { return other.Identity() == o.Identity() }) {
				crds = append(crds, o)
			}
		}
	}
	return crds
}

// parseRendered splits a template's output as Helm does, which forgives text right after a ---.
func parseRendered(template, text string, findings *diag.List) []kubeobject.Object {
	documents := releaseutil.SplitManifests(text)
	order := releaseutil.BySplitManifestsOrder(slices.Collect(maps.Keys(documents)))
	sort.Sort(order)
	var objects []kubeobject.Object
	offset := 0
	for _, key := range order {
		offset += max(strings.Index(text[offset:], documents[key]), 0)
		padding := strings.Repeat("\n", strings.Count(text[:offset], "\n")) // keeps the lines right
		document := []byte(padding + documents[key] + "\n")
		objects = append(objects, kubeobject.Parse("output of "+template, document, findings)...)
	}
	return objects
}

var (
	templateAction = regexp.MustCompile(`(?s)\{\{.*?\}\}`)
	// actionWord matches strings and whole names too, so that a `now` inside them is passed over.
	actionWord = regexp.MustCompile("\"(?:\\\\.|[^\"\\\\])*\"|`[^`]*`|[.$]?\\w+")
)

// advanceClock makes a chart see another year, month, day, hour, minute and second. Two renders
// in a row would otherwise agree on the date.
func advanceClock(c *chart.Chart) {
	for _, template := range c.Templates {
		template.Data = templateAction.ReplaceAllFunc(template.Data, func(action []byte) []byte {
			return actionWord.ReplaceAllFunc(action, func(word []byte) []byte {
				if string(word) == "now" {
					return []byte(`(now | dateModify "9601h1m1s")`)
				}
				return word
			})
		})
	}
	for _, subchart := range c.Dependencies() {
		advanceClock(subchart)
	}
}
