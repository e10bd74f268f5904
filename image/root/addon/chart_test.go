package addon

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/chartutil"

	"kiln/image/spec/lock"
	"kiln/internal/yamldoc"
)

const (
	chartFile = "apiVersion: v2\nname: web\nversion: 1.0.0\n"
	oneChart  = "{name: app, chart: {path: web}}"
)

// chartWith returns a chart in the folder web, with one template and more files.
func chartWith(template string, more files) files {
	all := files{"web/Chart.yaml": chartFile, "web/templates/t.yaml": template}
	maps.Copy(all, more)
	return all
}

func crd(kind string) string {
	return doc("apiextensions.k8s.io/v1", "CustomResourceDefinition", "name: "+strings.ToLower(kind)+"s.example.com") +
		"spec: {group: example.com, names: {kind: " + kind + "}, versions: [{name: v1, served: true}]}\n"
}

func TestChartObjects(t *testing.T) {
	p := newProject(t, chartWith(pod("image: 'r.example/web:{{ .Chart.Version }}'")+"---\n{{- if true -}}\n"+
		doc("rbac.authorization.k8s.io/v1", "ClusterRole", "name: '{{ .Release.Name }}'")[4:]+"{{ end }}"+
		configMap("c, namespace: other"), files{
		"web/Chart.yaml": chartFile + "dependencies: [{name: used, version: 1.0.0}, " +
			"{name: idle, version: 1.0.0, condition: idle.enabled}]\n",
		"web/values.yaml":                 "idle: {enabled: true}\n",
		"web/templates/NOTES.txt":         "not: [YAML",
		"web/crds/thing.yaml":             crd("Thing"),
		"web/charts/used/Chart.yaml":      strings.Replace(chartFile, "web", "used", 1),
		"web/charts/used/templates/t.yml": configMap("used"),
		"web/charts/idle/Chart.yaml":      strings.Replace(chartFile, "web", "idle", 1),
		"web/charts/idle/crds/idle.yaml":  crd("Idle"),
		"namespace.yaml":                  doc("v1", "Namespace", "name: shop, labels: {mine: 'yes'}"),
	}))
	const chart = "chart: {path: web, namespace: shop, values: {idle: {enabled: no}}}"
	out := p.render("{name: app, " + chart + "}")
	const want = "Namespace shop kept, CustomResourceDefinition things.example.com kept, " +
		"ConfigMap shop/used, ConfigMap other/c, ClusterRole app, Pod shop/p"
	expect(t, "objects", out.listing(), want)
	expect(t, "images", fmt.Sprint(out.Images), "{output of web/templates/t.yaml:8 r.example/web:1.0.0")
	expect(t, "prune: all", p.render("{name: app, prune: all, "+chart+"}").listing(),
		"Namespace shop kept, CustomResourceDefinition things.example.com,")
	own := p.render("{name: app, manifests: [namespace.yaml], " + chart + "}")
	expect(t, "with its own namespace", own.listing(), want)
	expect(t, "with its own namespace", own.text(), "mine:")
}

func TestWhatAChartSees(t *testing.T) {
	for expression, want := range map[string]string{
		`.Values.m | toJson`: `{"chart":1,"file":"a","inline":"b","second":true}`,
		`list (kindOf .Values.count) .Values.word .Values.day .Values.ports`: "[float64 false 2026-01-31 map[80:web]]",
		`.Capabilities.KubeVersion.Version`:                                  "v1.35.1+k3s1",
		`.Capabilities.APIVersions.Has "policy/v1/PodDisruptionBudget"`:      "true",
		`.Capabilities.APIVersions.Has "policy/v1beta1"`:                     "false",
		`.Capabilities.APIVersions.Has "example.com/v1/Earlier"`:             "true",
		`.Capabilities.APIVersions.Has "example.com/v1/Own"`:                 "true",
		`list .Release.Namespace .Release.IsInstall "not now" .Values.now`:   "[default true not now <nil>]",
	} {
		p := newProject(t, chartWith(configMap("c")+"data: {seen: {{ "+expression+" | toString | quote }} }", files{
			"web/values.yaml": "m: {chart: 1, file: 0, removed: 1}", "web/crds/own.yaml": crd("Own"), "a.yaml": crd("Earlier"),
			"one.yaml": "m: {file: a, inline: a, second: a}", "two.yaml": "\ufeffm:\r\n  second: yes\r\n",
		}))
		out := p.render("{name: first, manifests: [a.yaml]}, " +
			"{name: app, chart: {path: web, valuesFiles: [one.yaml, two.yaml], " +
			"values: {m: {inline: b, removed: null}, count: 2, word: no, day: 2026-01-31, ports: {80: web}}}}")
		expect(t, expression, out.objects()[1].Text("data", "seen"), want)
	}
}

func TestInlineValuesReadAsAFileDoes(t *testing.T) {
	const values = `{new: {enabled: no}, list: [on, Off, y], enabled: "no", quoted: 'yes', mode: 0644, big: 1e3, ` +
		`tag: 1.10, when: 2026-01-31T10:00:00.50+01:00, 010: key, none: ~, a: &a {b: n}, c: {<<: *a}}`
	p := newProject(t, chartWith(configMap("c")+"data: {all: {{ toJson .Values | quote }} }", files{
		"web/values.yaml": "enabled: true", "v.yaml": values,
	}))
	inline := p.render("{name: app, chart: {path: web, values: " + values + "}}").objects()[0].Text("data", "all")
	fromFile := p.render("{name: app, chart: {path: web, valuesFiles: [v.yaml]}}")
	expect(t, "from a file", fromFile.objects()[0].Text("data", "all"), inline)
	for _, want := range []string{`"new":{"enabled":false}`, `"list":[true,false,true]`, `"enabled":"no"`, `"mode":420`} {
		expect(t, "inline", inline, want)
	}
	expect(t, "a list", p.render("{name: app, chart: {path: web, values: [a]}}").err,
		"kiln.yaml:1: values must be a set of")
}

func TestDenseChartIsRefusedUnparsed(t *testing.T) {
	dense := "a: [" + strings.Repeat("0,", yamldoc.MaxNodes) + "0]"
	archive := save(t, &chart.Chart{
		Metadata: &chart.Metadata{APIVersion: "v2", Name: "sub", Version: "1.0.0"},
		Raw:      []*chart.File{{Name: "values.yaml", Data: []byte(dense)}},
	})
	places := files{"web/values.yaml": dense, "web/charts/sub/values.yaml": dense, "web/charts/sub.tgz": string(archive)}
	for name, text := range places {
		err := newProject(t, chartWith(configMap("c"), files{name: text})).render(oneChart).err
		expect(t, name, err, name)
		expect(t, name, err, "holds more than the limit")
	}
}

func hookOf(apiVersion, kind, name, events, weight string) string {
	return doc(apiVersion, kind, "name: "+name+
		", annotations: {helm.sh/hook: '"+events+"', helm.sh/hook-weight: '"+weight+"'}")
}

func jobHook(name, events, weight string) string {
	return hookOf("batch/v1", "Job", name, events, weight) + "spec: {ttlSecondsAfterFinished: 0}\n"
}

// stages lists the last addon's files in the order of a first install, with each task's hash as #.
func (o outcome) stages() string {
	o.t.Helper()
	list := func(entry int) string {
		one := o
		one.Entries = o.Entries[entry : entry+1]
		if text := one.text(); strings.Contains(text, "helm.sh/hook") || strings.Contains(text, "ttlSeconds") {
			o.t.Errorf("hooks are still marked:\n%s", text)
		}
		return one.listing()
	}
	var before, after []string
	for i, h := range o.Addons[0].Hooks {
		if h.PostInstall {
			after = append(after, list(i))
		} else {
			before = append(before, list(i))
		}
	}
	all := strings.Join(slices.Concat(before, []string{list(len(o.Entries) - 1)}, after), "\n")
	return regexp.MustCompile(`-[0-9a-f]{8}\b`).ReplaceAllString(all, "-#")
}

func TestHooks(t *testing.T) {
	p := newProject(t, chartWith(configMap("c")+"data: {v: '{{ .Values.v }}'}\n"+
		jobHook("setup", "post-install", "-9")+jobHook("migrate", "pre-install, pre-upgrade", "10")+
		jobHook("wait", "pre-install", "9")+jobHook("both", "pre-install,post-install", "10")+
		jobHook("schema", "post-install,pre-upgrade", "20")+jobHook("convert", "post-upgrade", "0")+
		jobHook("uninstall", "pre-delete", "0")+jobHook("undo", "post-rollback", "0")+
		jobHook("'test-{{ randAlpha 8 | lower }}'", "test", "0")+
		hookOf("v1", "ServiceAccount", "hooks", "pre-install,post-delete", "-1"), files{
		"web/crds/thing.yaml": crd("Thing"),
		"mine.yaml":           doc("v1", "Secret", "name: login") + doc("example.com/v1", "Thing", "name: t"),
	}))
	render := func(v string) outcome {
		return p.render("{name: app, manifests: [mine.yaml], chart: {path: web, namespace: s, values: {v: " + v + "}}}")
	}
	out := render("1")
	expect(t, "error", out.err, "")
	expect(t, "the order", out.stages(),
		`Namespace s kept, CustomResourceDefinition things.example.com kept, Secret default/login
ServiceAccount s/hooks, Job s/wait-#
Job s/both-#
Job s/migrate-#
Thing default/t kept, ConfigMap s/c
Job s/setup-#
Job s/both-#
Job s/schema-#`)
	expect(t, "warnings", out.warnings, "Job convert is a hook for upgrades alone")
	var rerun []string
	for i, h := range render("2").Addons[0].Hooks {
		if h != out.Addons[0].Hooks[i] {
			rerun = append(rerun, fmt.Sprint(h.Task[:len(h.Task)-8], " ", h.PostUpgrade))
		}
	}
	const jobs = "/apis/batch/v1/namespaces/s/jobs/"
	expect(t, "after a change", fmt.Sprint(rerun), "["+jobs+"migrate- false "+jobs+"schema- false]")
}

func TestChartFaults(t *testing.T) {
	secret := doc("v1", "Secret", "name: keys") + "stringData:\n  "
	const unstable = "kiln.yaml:1: chart web renders differently each time, in stringData.ca.key of Secret keys; " +
		"fix these through its values, or set chart.install: cluster"
	declaring := func(line string) files { return chartWith("", files{"web/Chart.yaml": chartFile + line + "\n"}) }
	withSchema := chartWith("", files{"web/values.schema.json": `{"required": ["host"]}`})
	for want, content := range map[string]files{
		unstable: chartWith(secret+"ca.key: {{ randAlpha 20 }}", nil),

		"in stringData.year of Secret keys":            chartWith(secret+`year: '{{ now | date "2006" }}'`, nil),
		"(web/templates/t.yaml:1:3): set a host":       chartWith(`{{ required "set a host" .Values.host }}`, nil),
		"output of web/templates/t.yaml:10: is not va": chartWith(configMap("a")+configMap("b")+"data:\n\tx: y", nil),
		"chart web renders no objects":                 chartWith("# off", nil),
		"needs Kubernetes <1.30":                       declaring("kubeVersion: <1.30"),
		"helm dependency build":                        declaring("dependencies: [{name: db, version: 1.0.0}]"),
		"is a library chart":                           declaring("type: library"),
		"missing property 'host'":                      withSchema,
		"Chart.yaml file is missing":                   {"web/values.yaml": ""},
	} {
		expect(t, "error", newProject(t, content).render(oneChart).err, want)
	}
}

func TestInstallInCluster(t *testing.T) {
	content := chartWith(pod("image: r.example/web:1\n    args: ['{{ randAlpha 9 }}']"), nil)
	const addon = "{name: app, chart: {path: web, namespace: shop, install: cluster, values: {size: 1000000}}}"
	p := newProject(t, content)
	expect(t, "with no controller", p.render(addon).err, "add helm-controller to components")
	p.in.Components, p.in.Flannel = []string{helmController}, "none"
	out := p.render(addon)
	expect(t, "objects", out.listing(), "HelmChart kube-system/app kept")
	expect(t, "images", fmt.Sprint(out.Addons), "r.example/web:1")
	expect(t, "the HelmChart", fmt.Sprint(out.objects()[0].Get("spec")),
		"bootstrap:true chart:"+staticCharts+path.Base(out.Entries[0].Path)+
			" createNamespace:true failurePolicy:abort targetNamespace:shop valuesContent:size: 1000000\n")
	archive, err := out.Entries[0].Content.ReadAll()
	must(t, err)
	loaded, err := loader.LoadArchive(bytes.NewReader(archive))
	must(t, err)
	expect(t, "the archive", string(loaded.Templates[0].Data), content["web/templates/t.yaml"])

	elsewhere := newProject(t, content)
	elsewhere.in = p.in
	expect(t, "a second build", elsewhere.render(addon).text(), out.text())
}

// The chart works as Cilium's does: it looks for its CA in the cluster, and else makes one.
func TestRemedyForAChartThatMakesKeys(t *testing.T) {
	image := "r.example/agent:1@sha256:" + strings.Repeat("0", 64)
	content := chartWith(`{{ $key := genPrivateKey "ecdsa" | b64enc }}`+
		`{{ with lookup "v1" "Secret" .Release.Namespace "ca" }}{{ $key = index .data "ca.key" }}{{ end }}`+"\n"+
		doc("v1", "Secret", "name: ca")+"data: {ca.key: {{ $key }} }\n"+pod("image: "+image), nil)
	p := newProject(t, content)
	p.in.Flannel = "none"
	expect(t, "with no controller", p.render(oneChart).err,
		"in data.ca.key of Secret ca; fix these through its values, or set chart.install: cluster and add helm-controller")
	p.in.Components = []string{helmController}
	expect(t, "with one", p.render(oneChart).err, "or set chart.install: cluster to have the cluster make them")

	const remedied = "{name: app, chart: {path: web, install: cluster}}"
	first, second := p.render(remedied), p.render(remedied)
	expect(t, "objects", first.listing(), "HelmChart kube-system/app")
	expect(t, "warnings", first.warnings, "")
	expect(t, "images", fmt.Sprint(first.Images), image)
	for i, entry := range first.Entries {
		one, err := entry.Content.ReadAll()
		must(t, err)
		other, err := second.Entries[i].Content.ReadAll()
		must(t, err)
		if !bytes.Equal(one, other) {
			t.Errorf("%s differs between builds, so it may hold a key", entry.Path)
		}
	}
}

// packaged returns a chart's archive as Helm makes it. It renders a ConfigMap named after its version.
func packaged(t *testing.T, version string) []byte {
	t.Helper()
	p := newProject(t, chartWith(configMap("'v{{ .Chart.Version }}'"), nil))
	c, err := loader.Load(filepath.Join(p.dir, "web"))
	must(t, err)
	c.Metadata.Version = version
	return save(t, c)
}

func save(t *testing.T, c *chart.Chart) []byte {
	t.Helper()
	file, err := chartutil.Save(c, t.TempDir())
	must(t, err)
	data, err := os.ReadFile(file)
	must(t, err)
	return data
}

func TestChartArchive(t *testing.T) {
	p := newProject(t, files{"web.tgz": string(packaged(t, "1.2.0")), "cut.tgz": string(packaged(t, "1.2.0")[:90])})
	expect(t, "objects", p.render("{name: app, chart: {path: web.tgz}}").listing(), "v1.2.0")
	expect(t, "error", p.render("{name: app, chart: {path: web.tgz, version: 2.0.0}}").err, "has version 1.2.0, not 2.0.0")
	expect(t, "error", p.render("{name: app, chart: {path: cut.tgz}}").err, "kiln.yaml:1: cannot load the chart cut.tgz")
}

func TestChartRepository(t *testing.T) {
	served := map[string][]byte{"/charts/index.yaml": []byte("entries:\n  web:\n")}
	publish := func(version string) {
		archive := packaged(t, version)
		served["/charts/"+version+".tgz"] = archive
		served["/charts/index.yaml"] = fmt.Appendf(served["/charts/index.yaml"],
			"  - {version: %s, digest: %x, urls: [%[1]s.tgz]}\n", version, sha256.Sum256(archive))
	}
	for _, version := range []string{"1.9.0", "1.10.0", "2.0.0", "3.0.0-rc.1", "0.1.0"} {
		publish(version)
	}
	served["/charts/0.1.0.tgz"] = []byte("swapped")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "hunter2" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = w.Write(served[r.URL.Path])
	}))
	defer server.Close()
	p := newProject(t, nil)
	render := func(fields string) outcome {
		withLogin := strings.Replace(server.URL, "//", "//me:hunter2@", 1)
		return p.render("{name: app, chart: {repo: '" + withLogin + "/charts/', " + fields + "}}")
	}
	expect(t, "the newest", render("name: web").listing(), "v2.0.0")
	expect(t, "a range", render("name: web, version: ^1.0").listing(), "v1.10.0")
	expect(t, "a version", render("name: web, version: 1.9.0").listing(), "v1.9.0")
	expect(t, "error", render("name: wbe").err, `has no chart "wbe"; did you mean "web"?`)
	expect(t, "error", render("name: web, version: 7.0.0").err, `none of its 5 versions matches "7.0.0"`)
	expect(t, "error", render("name: web, version: 0.1.0").err, "SHA-256")

	must(t, p.in.Lock.Save(false))
	if pins, _ := os.ReadFile(filepath.Join(p.dir, "kiln.lock")); bytes.Contains(pins, []byte("hunter2")) {
		t.Errorf("the lock shows the password:\n%s", pins)
	}
	delete(served, "/charts/index.yaml")
	p = &project{t, p.dir, newProject(t, nil).in}
	var err error
	p.in.Lock, err = lock.Load(filepath.Join(p.dir, "kiln.lock"))
	must(t, err)
	expect(t, "locked, with an empty cache and no index", render("name: web").listing(), "v2.0.0")
}

func TestChartInARegistry(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	host := strings.TrimPrefix(server.URL, "http://")
	layer := static.NewLayer(packaged(t, "1.2.0"), "application/vnd.cncf.helm.chart.content.v1.tar+gzip")
	artifact, err := mutate.AppendLayers(empty.Image, layer)
	must(t, err)
	tag, err := name.NewTag(host + "/charts/web:1.2.0")
	must(t, err)
	must(t, remote.Write(tag, artifact))
	for _, fields := range []string{"/charts', name: web, version: 1.2.0", "/charts/web'"} {
		expect(t, fields, newProject(t, nil).render("{name: app, chart: {repo: 'oci://"+host+fields+"}}").listing(), "v1.2.0")
	}
}
