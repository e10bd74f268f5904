package addon

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"kiln/image/root/keyscan"
	"kiln/internal/update"
	"kiln/internal/yamldoc"
)

const (
	oneKustomization = "{name: app, kustomize: k}"
	kFile            = "k/kustomization.yaml"
)

func overlay() files {
	return files{
		"base/kustomization.yaml": "resources: [all.yaml]\n",
		"base/all.yaml": pod("image: web:1\n    envFrom: [{configMapRef: {name: settings}}]") +
			doc("v1", "PersistentVolumeClaim", "name: data"),
		"part/kustomization.yaml": "kind: Component\napiVersion: kustomize.config.k8s.io/v1alpha1\nnamePrefix: x-\n",
		kFile: `namespace: shop
resources: [../base]
components: [../part]
crds:
images: [{name: web, newName: r.example/web, newTag: "2"}]
commonAnnotations: {path: "https://example.com/about"}
patches: [{path: patch.yaml}]
configMapGenerator: [{name: settings, envs: [a.env], literals: ["URL=https://example.com"]}]
transformers: [labels.yaml]
`,
		"k/patch.yaml": pod("args: [patched]"),
		"k/a.env":      "# note\nCOLOUR=blue\n",
		"k/labels.yaml": doc("builtin", "LabelTransformer", "name: l") +
			"labels: {env: home}\nfieldSpecs: [{path: metadata/labels, create: true}]\n",
	}
}

func TestKustomization(t *testing.T) {
	p := newProject(t, overlay())
	out := p.render(oneKustomization)
	objects := out.objects()
	expect(t, "objects", out.listing(), "PersistentVolumeClaim shop/x-data kept, Pod shop/x-p")
	expect(t, "settings", fmt.Sprint(objects[0].Get("data")), "map[COLOUR:blue URL:https://example.com]")
	expect(t, "the name", objects[0].Name(), "x-settings-")
	expect(t, "the pod", fmt.Sprint(objects[2].Get("spec")),
		"args:[patched] envFrom:[map[configMapRef:map[name:"+objects[0].Name()+"]]]")
	expect(t, "the label", objects[2].Text("metadata", "labels", "env"), "home")
	expect(t, "images", fmt.Sprint(out.Images), "r.example/web:2")
	expect(t, "named by its file", p.render("{name: app, kustomize: "+kFile+"}").text(), out.text())
	p.write(files{"a.yaml": configMap("a")})
	expect(t, "with manifests", p.render("{name: app, manifests: [a.yaml], kustomize: k}").listing(),
		"ConfigMap default/a, "+out.listing())
	expect(t, "as manifests", p.render("{name: app, manifests: [k]}").err, "name its folder under an addon's kustomize")

	for form, save := range map[string]func(string) string{
		"elsewhere":    func(text string) string { return text },
		"BOM and CRLF": func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") },
		"UTF-16": func(text string) string {
			wide := []byte{0xff, 0xfe}
			for _, unit := range utf16.Encode([]rune(text)) {
				wide = append(wide, byte(unit), byte(unit>>8))
			}
			return string(wide)
		},
	} {
		saved := overlay()
		for name, text := range saved {
			saved[name] = save(text)
		}
		if got := newProject(t, saved).render(oneKustomization).text(); got != out.text() {
			t.Errorf("%s gives other bytes:\n%s", form, got)
		}
	}
}

func TestKustomizationFaults(t *testing.T) {
	const one = "resources: [a.yaml]\n"
	secret := doc("v1", "Secret", "name: s") + "stringData: {key: hunter2}\n"
	for _, test := range []struct{ kustomization, file, want string }{
		{"resources:\n\t- a.yaml", "", kFile + ":2: is not valid YAML"},
		{"resourcse: [a.yaml]", "", `kiln.yaml:1: cannot build the kustomization k: invalid Kustomization: json: unknown`},
		{"resources:\n- b.yaml", "", kFile + ":2: cannot find b.yaml"},
		{"resources: [..]", "", "is not a folder with a kustomization.yaml"},
		{"resources: [.]", "", "cycle detected"},
		{"resources: [../kiln.yaml]", "", "is not in or below"},
		{"resources: []", "", "output of k: holds no objects"},
		{one, configMap("a") + "data:\n\ta: b", "k/a.yaml:6: is not valid YAML"},
		{one, doc("policy/v1beta1", "PodDisruptionBudget", "name: a"), "output of k:1: Kubernetes 1.25 removed"},
		{one, pod("env: [{name: PORT, value: 80}]"), "env[0].value of Pod p must be text"},
		{one, "a: " + strings.Repeat("[", 200) + strings.Repeat("]", 200), "k/a.yaml:1: is nested more than"},
		{"configMapGenerator: [{name: c, files: [a.yaml]}]", strings.Repeat("a", yamldoc.MaxSize+1), "limit of 16 MiB"},
		{"helmCharts:\n- name: web", "", kFile + ":2: kustomize would run the helm program"},
		{"generators: [a.yaml]", doc("builtin", "HelmChartInflationGenerator", "name: h"), "k/a.yaml:3: kustomize would run"},
		{"generators: [a.yaml]", doc("example.com/v1", "Sops", "name: s"), "k/a.yaml:2: a build runs no plugin"},
		{"transformers: [.]", "", "under transformers, list its files"},
		{"secretGenerator: [{name: s, literals: [hunter2]}]", "", kFile + ":1: a literal must be written as KEY=value"},
		{"secretGenerator: [{name: s, envs: [a.yaml]}]", "KEY=hunter2\xe9", "k/a.yaml: holds a character that is not"},
		{one + `patches: [{patch: 'stringData: {key: "hunter2"}'}]`, secret, "cannot build the kustomization"},
		{one, strings.Replace(secret, "name: s", "", 1), "missing metadata.name"},
	} {
		err := newProject(t, files{kFile: test.kustomization, "k/a.yaml": test.file}).render(oneKustomization).err
		expect(t, test.kustomization, err, test.want)
		if strings.Contains(err, "hunter2") {
			t.Errorf("the error shows a secret: %s", err)
		}
	}
}

func TestKustomizationStaysLocal(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("the build asked for %s", r.URL)
	}))
	defer server.Close()
	t.Setenv("PATH", t.TempDir()) // so no git can start
	plugin := "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: p}, path: 'URL'}"
	fill := strings.NewReplacer("URL", server.URL+"/a/b", "HOST", server.Listener.Addr().String()).Replace
	for _, line := range []string{
		"resources: ['URL']", "Resources: ['HTTP://HOST/a']", "bases: ['git::URL']", "components: ['ssh://HOST/a/b']",
		"resources: ['git@HOST/a/b']", "resources: ['file:///none/a.git']", "crds: ['URL']", "configurations: ['URL']",
		"openapi: {path: 'URL'}", "patches: [{path: 'URL'}]", "patchesStrategicMerge: ['URL']",
		"patchesJson6902: [{path: 'URL'}]", "replacements: [{path: 'URL'}]", "generators: ['URL']",
		"configMapGenerator: [{name: c, files: ['k=URL']}]", "secretGenerator: [{name: c, envs: ['URL']}]",
		"<<: {resources: ['URL']}", `transformers: ["` + plugin + `"]`, "validators: [plugin.yaml]",
	} {
		p := newProject(t, files{kFile: "resources: [../b]", "b/real": fill(line), "b/plugin.yaml": fill(plugin)})
		must(t, os.Symlink("real", filepath.Join(p.dir, "b/kustomization.yml")))
		expect(t, line, p.render(oneKustomization).err, ":1: this is a remote address")
	}
}

func TestKustomizationThatReadsTooMuch(t *testing.T) {
	p := newProject(t, files{
		kFile: "configMapGenerator: [{name: c, files: [" + strings.Repeat("a, ", 10_000) + "]}]", "k/a": "",
	})
	expect(t, "error", p.render(oneKustomization).err, "reads more than the limit of 10000 files")
}

func TestGeneratedSecretIsSearchedForTheSigningKey(t *testing.T) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	der, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	out := newProject(t, files{
		kFile:           "secretGenerator: [{name: s, files: [signing.key]}]",
		"k/signing.key": string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})),
	}).render(oneKustomization)
	if !keyscan.Holds(t.Context(), strings.NewReader(out.text()), []string{update.PublicHalf(key)}) {
		t.Errorf("the scan misses the key in:\n%s", out.text())
	}
}
