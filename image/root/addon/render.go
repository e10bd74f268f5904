package addon

import (
	"cmp"
	"fmt"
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
	"kiln/internal/jsonvalue"
)

// maxNamedDifferences keeps the message about a chart that makes many keys readable.
const maxNamedDifferences = 4

// renderStable renders a chart twice, and returns the objects to install if both agree. Otherwise
// each build would replace the chart's keys and passwords, and bake them into the image.
func (rel release) renderStable(findings *diag.List) ([]object, error) {
	first, err := rel.render(nil, findings)
	if err != nil {
		return nil, err
	}
	var repeated diag.List
	second, err := rel.render(advanceClock, &repeated)
	if err != nil {
		return nil, err
	}
	first, second = installable(first, findings), installable(second, &repeated)
	var unstable []string
	for i, o := range first[:min(len(first), len(second))] {
		for _, path := range jsonvalue.Differences(o.body, second[i].body) {
			unstable = append(unstable, fmt.Sprintf("%s of %s %s", jsonvalue.Dotted(path), o.kind(), o.name()))
		}
	}
	if len(first) != len(second) {
		unstable = []string{"the number of objects"}
	}
	if extra := len(unstable) - maxNamedDifferences; extra > 0 {
		unstable = append(unstable[:maxNamedDifferences], fmt.Sprintf("and %d more", extra))
	}
	if len(unstable) > 0 {
		return nil, diag.Errorf(rel.at, "chart %s renders differently each time, in %s; fix these through its values, "+
			"or set chart.install: cluster and add %s to components", rel.chart.Name(), strings.Join(unstable, ", "), helmController)
	}
	return first, nil
}

// render does what `helm template --include-crds` does. edit, unless nil, first changes the chart.
func (rel release) render(edit func(*chart.Chart), findings *diag.List) ([]object, error) {
	objects, err := rel.runTemplates(edit, findings)
	if err != nil {
		return nil, diag.Errorf(rel.at, "cannot render chart %s: %s", rel.chart.Name(), oneLine(err))
	}
	for _, o := range objects {
		if !o.isClusterWide() && o.text("metadata", "namespace") == "" {
			// k3s would choose default. It takes the namespace off a custom resource that has none.
			o.mapping("metadata")["namespace"] = rel.namespace
		}
	}
	rank := func(o object) uint { return uint(slices.Index(releaseutil.InstallOrder, o.kind())) } // others last
	slices.SortStableFunc(objects, func(a, b object) int { return cmp.Compare(rank(a), rank(b)) })
	return objects, nil
}

func (rel release) runTemplates(edit func(*chart.Chart), findings *diag.List) ([]object, error) {
	// Helm and templates change charts and values in place, so each run gets its own.
	values := copyMapping(rel.values)
	files := make([]*loader.BufferedFile, len(rel.chart.Raw))
	for i, f := range rel.chart.Raw {
		files[i] = &loader.BufferedFile{Name: f.Name, Data: f.Data}
	}
	c, err := loader.LoadFiles(files)
	if err != nil {
		return nil, err
	}
	if edit != nil {
		edit(c)
	}
	if err := chartutil.ProcessDependenciesWithMerge(c, values); err != nil {
		return nil, err
	}
	objects := readCRDs(c, findings)
	capabilities := rel.capabilities.Copy()
	capabilities.APIVersions = slices.Concat(capabilities.APIVersions, definedAPIs(objects))
	options := chartutil.ReleaseOptions{Name: rel.name, Namespace: rel.namespace, Revision: 1, IsInstall: true}
	scope, err := chartutil.ToRenderValues(c, values, options, capabilities)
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

func readCRDs(c *chart.Chart, findings *diag.List) []object {
	files := c.CRDObjects()
	slices.SortFunc(files, func(a, b chart.CRD) int { return strings.Compare(a.Filename, b.Filename) })
	var crds []object
	for _, file := range files {
		for _, o := range parse(file.Filename, file.File.Data, findings) {
			// As in Helm, the first of several subcharts that bring one CRD wins.
			if !slices.ContainsFunc(crds, func(other object) bool { return other.identity() == o.identity() }) {
				crds = append(crds, o)
			}
		}
	}
	return crds
}

// parseRendered splits a template's output as Helm does, which forgives text right after a ---.
func parseRendered(template, text string, findings *diag.List) []object {
	documents := releaseutil.SplitManifests(text)
	order := releaseutil.BySplitManifestsOrder(slices.Collect(maps.Keys(documents)))
	sort.Sort(order)
	var objects []object
	offset := 0
	for _, key := range order {
		offset += max(strings.Index(text[offset:], documents[key]), 0)
		padding := strings.Repeat("\n", strings.Count(text[:offset], "\n")) // keeps the lines right
		objects = append(objects, parse("output of "+template, []byte(padding+documents[key]+"\n"), findings)...)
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
