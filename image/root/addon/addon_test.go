package addon

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"kiln/image/input/cache"
	"kiln/image/input/fetch"
	"kiln/image/input/oci"
	"kiln/image/spec"
	"kiln/image/spec/lock"
	"kiln/internal/jsonvalue"
	"kiln/internal/progress"
	"kiln/k3s"
)

type files = map[string]string

// project is a folder with a spec, and the lock and cache of its builds.
type project struct {
	t   *testing.T
	dir string
	in  Input
}

// outcome is what Render returned and printed, with the project's folder cut from messages.
type outcome struct {
	Result
	t             *testing.T
	err, warnings string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newProject(t *testing.T, content files) *project {
	t.Helper()
	store, err := cache.Open(t.TempDir())
	must(t, err)
	p := &project{t: t, dir: t.TempDir()}
	pins := lock.New(filepath.Join(p.dir, "kiln.lock"))
	p.in = Input{
		Distribution: k3s.K3s, KubeVersion: "v1.35.1+k3s1", Lock: pins,
		Fetch: &fetch.Client{Cache: store}, OCI: &oci.Store{Cache: store, Lock: pins},
	}
	p.write(content)
	return p
}

func (p *project) write(content files) {
	p.t.Helper()
	for name, text := range content {
		must(p.t, os.MkdirAll(filepath.Dir(filepath.Join(p.dir, name)), 0o755))
		must(p.t, os.WriteFile(filepath.Join(p.dir, name), []byte(text), 0o644))
	}
}

// render takes the items of the spec's addons list, which starts on line 1 of kiln.yaml.
func (p *project) render(addons string) outcome {
	p.t.Helper()
	p.write(files{"kiln.yaml": "addons: [" + addons + "]\n" +
		"name: test\nversion: 1.0.0\nboards: [vm-amd64]\nk3s: {source: build}\n"})
	loaded, err := spec.Load(filepath.Join(p.dir, "kiln.yaml"))
	must(p.t, err)
	var printed bytes.Buffer
	p.in.Addons, p.in.Progress = loaded.Addons, progress.New(&printed)
	result, err := Render(p.t.Context(), p.in)
	cut := strings.NewReplacer(p.dir+string(filepath.Separator), "")
	out := outcome{Result: result, t: p.t, warnings: cut.Replace(printed.String())}
	if err != nil {
		out.err = cut.Replace(err.Error())
	}
	return out
}

// text returns the file of the last addon.
func (o outcome) text() string {
	o.t.Helper()
	if o.err != "" {
		o.t.Fatal(o.err)
	}
	data, err := o.Entries[len(o.Entries)-1].Content.ReadAll()
	must(o.t, err)
	return string(data)
}

// objects reads that file with the library that k3s uses.
func (o outcome) objects() []object {
	o.t.Helper()
	var objects []object
	for _, document := range strings.Split("\n"+o.text(), "\n---")[1:] {
		var body map[string]any
		must(o.t, yaml.Unmarshal([]byte(document+"\n"), &body))
		objects = append(objects, object{Body: body})
	}
	return objects
}

// listing names each object, and marks those that k3s will never delete.
func (o outcome) listing() string {
	o.t.Helper()
	var names []string
	for _, each := range o.objects() {
		name := each.Identity().String()
		if each.Text("metadata", "labels", pruneLabel) == "false" {
			name += " kept"
		}
		names = append(names, name)
	}
	return strings.Join(names, ", ")
}

func expect(t *testing.T, what, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) || want == "" && got != "" {
		t.Errorf("%s:\n got %s\nwant %s", what, got, want)
	}
}

func doc(apiVersion, kind, metadata string) string {
	return fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {%s}\n", apiVersion, kind, metadata)
}

func configMap(name string) string { return doc("v1", "ConfigMap", "name: "+name) }

func pod(container string) string {
	return doc("v1", "Pod", "name: p") + "spec:\n  containers:\n  - name: c\n    " + container + "\n"
}

const oneFile = "{name: app, manifests: [a.yaml]}"

func TestFaults(t *testing.T) {
	for _, test := range []struct{ text, err, warning string }{
		{text: configMap("a") + "data:\n\ta: b\n", err: "a.yaml:6: is not valid YAML"},
		{text: configMap("a") + "---\nreplicas: 2\n", err: "a.yaml:6: the document has no apiVersion"},
		{text: "apiversion: v1\nkind: Pod\n", err: "a.yaml:1: Kubernetes does not know the key apiversion; write apiVersion"},
		{text: "- a\n", err: "a.yaml:1: is not a Kubernetes object"},
		{text: configMap("a") + configMap("b")[4:], err: "a.yaml:6: kind is already set on line 3; put a --- line"},
		{text: configMap("{{ .Values.x }}"), err: "a.yaml:4: holds {{ }}"},
		{text: doc("batch/v1", "Job", "generateName: j"), err: "a.yaml:4: the Job has no metadata.name"},
		{text: configMap("My_Map"), err: `a.yaml:4: Kubernetes would reject the name "My_Map"`},
		{text: configMap("123"), err: "metadata.name must be text"},
		{text: configMap("a, namespace: a.b"), err: "a.yaml:4: a namespace is text"},
		{text: configMap("a, labels: {on-call: yes}"), err: "a.yaml:4: the value of on-call in metadata.labels must be text"},
		{text: configMap("a") + "data: {a: .inf}", err: "a.yaml:5: holds a value that JSON cannot express"},
		{
			text: configMap("a") + configMap("a, namespace: default") + "data: {}",
			err:  "a.yaml:6: ConfigMap default/a is already defined at a.yaml:2",
		},
		{text: doc("kustomize.config.k8s.io/v1beta1", "Kustomization", ""), err: "kustomize build"},
		{
			text: doc("policy/v1beta1", "PodDisruptionBudget", "name: a"),
			err:  "a.yaml:2: Kubernetes 1.25 removed PodDisruptionBudget",
		},
		{text: doc("helm.cattle.io/v1", "HelmChart", "name: a"), err: "add helm-controller to components"},
		{text: pod("env: [{name: PORT, value: 80}]"), err: "a.yaml:8: spec.containers[0].env[0].value of Pod p must be text"},
		{text: pod("resources: {limits: {memory: 1GB}}"), err: "must be a quantity"},
		{
			text: doc("v1", "Secret", "name: s") + "data: {key: hunter2!}",
			err:  "a.yaml:5: data.key of Secret s must be base64",
		},
		{text: pod("image: Not An Image"), err: `a.yaml:8: "Not An Image" is not the name of an image`},
		{
			text: pod("imagePullpolicy: Never"),
			warning: `a.yaml:8: a Pod has no field spec.containers[0].imagePullpolicy, ` +
				`so Kubernetes will ignore it; did you mean "imagePullPolicy"?`,
		},
		{text: doc("apps/v1", "Deploymnet", "name: a"), warning: `did you mean "Deployment"?`},
		{text: configMap("a") + "data:\n  k: a\n  k: b\n", warning: "a.yaml:7: k is already set on line 6"},
		{text: "# nothing\n", err: "a.yaml: holds no objects"},
		{text: "", err: "a.yaml: holds no objects"},
		{text: "apiVersion: v1\nkind: List\nitems: []\n", err: "a.yaml: holds no objects"},
		{text: pod("image: nginx"), warning: "a.yaml:8: nginx has the tag latest and no pull policy"},
		{text: pod("image: nginx:1\n    imagePullPolicy: Always"), warning: "a.yaml:9: nginx:1 has the pull policy Always"},
		{text: pod("image: nginx\n    imagePullPolicy: IfNotPresent")},
		{text: doc("rbac.authorization.k8s.io/v1", "ClusterRole", "name: 'system:Mine'") + configMap("a") + configMap("a")},
	} {
		out := newProject(t, files{"a.yaml": test.text}).render(oneFile)
		expect(t, "error for\n"+test.text, out.err, test.err)
		if test.err == "" {
			expect(t, "warnings for\n"+test.text, out.warnings, test.warning)
		}
		if strings.Contains(out.err, "hunter2") {
			t.Errorf("the error shows a secret: %s", out.err)
		}
	}
}

func TestNetworkPolicyNeedsAnEnforcer(t *testing.T) {
	policy := doc("networking.k8s.io/v1", "NetworkPolicy", "name: deny")
	p := newProject(t, chartWith(policy, files{"a.yaml": policy}))
	p.in.Components = []string{helmController}
	for _, addon := range []string{oneFile, oneChart, "{name: app, chart: {path: web, install: cluster}}"} {
		expect(t, addon, p.render(addon).err, ".yaml:2: nothing would enforce NetworkPolicy default/deny")
	}
	p.in.Flannel = "none"
	expect(t, "with another CNI", p.render(oneFile).err, "")
	p.in.Components, p.in.Flannel = []string{"network-policy"}, ""
	expect(t, "with k3s's enforcer", p.render(oneFile).err, "")
}

func TestAddonNames(t *testing.T) {
	p := newProject(t, files{"a.yaml": configMap("a")})
	for name, want := range map[string]string{
		"app.v1": "cut the addon name", "My_App": "would reject", strings.Repeat("a", 64): "would reject",
		"traefik": "is reserved", "auth-reader": "is reserved", "servicelb": "is reserved", "kiln": "is reserved",
		"app": "already used at kiln.yaml:1", "other, mode: once, prune: all": "remove prune: all",
	} {
		expect(t, name, p.render(oneFile+", {manifests: [a.yaml], name: "+name+"}").err, want)
	}
	out := p.render(oneFile + ", {name: other, manifests: [a.yaml]}")
	expect(t, "two claims", out.warnings, "ConfigMap default/a is also in addon app (a.yaml:2)")
}

func TestProtection(t *testing.T) {
	p := newProject(t, files{"a.yaml": configMap("plain") +
		configMap("asked, annotations: {helm.sh/resource-policy: keep}") +
		doc("v1", "PersistentVolumeClaim", "name: c") + doc("v1", "PersistentVolume", "name: v") +
		doc("v1", "PersistentVolumeClaim", "name: scratch, labels: {"+pruneLabel+": 'true'}") +
		doc("gateway.networking.k8s.io/v1", "Gateway", "name: g") +
		doc("apiextensions.k8s.io/v1", "CustomResourceDefinition", "name: d") + doc("v1", "Namespace", "name: ns")})
	const want = "Namespace ns kept, CustomResourceDefinition d kept, ConfigMap default/plain, " +
		"ConfigMap default/asked kept, " +
		"PersistentVolumeClaim default/c kept, PersistentVolume v kept, " +
		"PersistentVolumeClaim default/scratch, Gateway default/g kept"
	expect(t, "by default", p.render(oneFile).listing(), want)
	expect(t, "prune: all", p.render("{name: app, manifests: [a.yaml], prune: all}").listing()+".",
		strings.ReplaceAll(want, " kept", "")+".")
	expect(t, "mode: once", p.render("{name: app, manifests: [a.yaml], mode: once}").listing(),
		"ConfigMap default/plain kept")
}

// The library that k3s and kubectl use must read the output as it reads the input.
func TestValuesSurvive(t *testing.T) {
	text := doc("example.com/v1", "Thing", "name: t")[4:] + `spec:
  words: [yes, "yes", Off, 'n', null, "null", ~, 0644, "0644", 0x1f, 1e3, 1.50, 1_000,
    "1:20", 1:20, 2026-01-31, 9007199254740993, "", " x ", é]
  base: &base {a: 1, b: 2}
  merged: {<<: *base, b: 3}
  script: |
    ---
     indented: "x"	
  folded: >-
    one
    two

    three
  binary: !!binary aGk=
  odd: "\x7f\u0085\r\n%{X}%"
`
	var want any
	must(t, yaml.Unmarshal([]byte(text), &want))
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	windows := "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")
	for form, saved := range map[string]string{"clean": text, "BOM and CRLF": windows, "UTF-16": string(wide)} {
		out := newProject(t, files{"a.yaml": saved}).render(oneFile)
		if diff := cmp.Diff(jsonvalue.Get(want, "spec"), out.objects()[0].Get("spec")); diff != "" {
			t.Errorf("%s (-want +got):\n%s", form, diff)
		}
		expect(t, form, out.text(), "9007199254740993")
	}
}

func TestFolders(t *testing.T) {
	p := newProject(t, files{
		"m/b.YML": configMap("b, resourceVersion: '7', uid: u"), "m/a/z.yaml": configMap("z"),
		"m/README.md": "# no", "m/.hidden.yaml": "no",
		"m/c.json": `{
	"apiVersion": "v1", "kind": "List",
	"items": [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "c"}}]
}`,
		"empty/notes.md": "", "chart/Chart.yaml": "",
	})
	out := p.render("{name: app, manifests: [m/]}")
	expect(t, "objects", out.listing(), "ConfigMap default/z, ConfigMap default/b, Secret default/c")
	if strings.Contains(out.text(), "resourceVersion") || out.Entries[0].Mode != 0o600 {
		t.Errorf("mode %v, text:\n%s", out.Entries[0].Mode, out.text())
	}
	expect(t, "no manifests", p.render("{name: app, manifests: [empty]}").err, "kiln.yaml:1: empty holds no .yaml")
	expect(t, "a chart", p.render("{name: app, manifests: [chart]}").err, "chart is a Helm chart")
	must(t, os.Symlink(".", filepath.Join(p.dir, "empty/loop")))
	expect(t, "a loop", p.render("{name: app, manifests: [empty]}").err, "leads in a circle")
}

func TestURLs(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, configMap("remote"))
	}))
	defer server.Close()
	p := newProject(t, nil)
	addon := func(content string) string {
		return fmt.Sprintf("{name: app, manifests: [{url: '%s/a.yaml?token=hunter2', sha256: %x}]}",
			server.URL, sha256.Sum256([]byte(content)))
	}
	wrong := p.render(addon("other")).err
	if !strings.Contains(wrong, "kiln.yaml:1: ") || !strings.Contains(wrong, "SHA-256") ||
		strings.Contains(wrong, "hunter2") {
		t.Errorf("a wrong checksum gave: %s", wrong)
	}
	expect(t, "objects", p.render(addon(configMap("remote"))).listing(), "ConfigMap default/remote")
	server.Close()
	expect(t, "from the cache", p.render(addon(configMap("remote"))).listing(), "ConfigMap default/remote")
}

func TestImages(t *testing.T) {
	p := newProject(t, files{"a.yaml": doc("batch/v1", "CronJob", "name: j") + `spec:
  jobTemplate:
    spec:
      template:
        spec:
          initContainers: [{name: i, image: "busybox:1"}, {name: proxy, image: auto}]
          volumes: [{name: v, image: {reference: "r.example/data:2"}}]
          containers:
          - name: c
            image: docker.io/library/busybox:1
            args: [--engine-image, "r.example/engine:1", "--helper-image=r.example/listed:1", "--url=r.example/page:1"]
            env: [{name: SIDECAR_IMAGE, value: "r.example/sidecar:1"}]
` + doc("example.com/v1", "Database", "name: d") +
		"spec: {image: 'r.example/db:1', pod: {containers: [{image: 'r.example/exporter:1'}]}}\n"})
	p.in.Listed = []spec.Image{{Name: "r.example/listed:1"}}
	out := p.render(oneFile)
	var got []string
	for _, image := range out.Images {
		got = append(got, fmt.Sprint(image.At.Line, " ", image.Name))
	}
	want := []string{"14 docker.io/library/busybox:1", "11 r.example/data:2", "21 r.example/exporter:1"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s\nimages (-want +got):\n%s", out.err, diff)
	}
	for _, hint := range []string{"15: r.example/engine:1", "16: r.example/sidecar:1", "21: r.example/db:1"} {
		expect(t, "warnings", out.warnings, "a.yaml:"+hint+" looks like an image")
	}
	if strings.Count(out.warnings, "\n") != 3 {
		t.Errorf("too many warnings:\n%s", out.warnings)
	}
	out = p.render("{name: app, manifests: [a.yaml], preload: false}")
	if len(out.Images) > 0 || out.warnings != "" || len(out.Addons[0].Images) == 0 {
		t.Errorf("preload: false gave %+v", out)
	}
}
