package config

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	yaml11 "go.yaml.in/yaml/v2"

	"kiln/internal/manifest"
	"kiln/k3s"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/preview"
	"kiln/overlay/config/registries"
)

func imageOf(version string, components ...string) *manifest.Manifest {
	return &manifest.Manifest{Components: components, K3s: manifest.K3s{Version: version}}
}

func translateText(config string, image *manifest.Manifest, onDisk ...k3s.File) *plan.Plan {
	return Translate(Identify(plan.Source{Name: "c", Data: []byte(config)}), image, onDisk...)
}

// written is a config that writes files, given as paths and contents. The first content starts on line 4.
func written(pathsAndContents ...string) string {
	config := "write_files:\n"
	for pair := range slices.Chunk(pathsAndContents, 2) {
		config += fmt.Sprintf("- path: %s\n  content: |\n    %s\n", pair[0], strings.ReplaceAll(pair[1], "\n", "\n    "))
	}
	return config
}

// wantFaults matches the diagnostics to patterns, which | parts and in which … stands for any text.
// k3s must wait if, and only if, there is an error.
func wantFaults(t *testing.T, input string, got *plan.Plan, want string) {
	t.Helper()
	lines := slices.Collect(strings.Lines(got.Diagnostics.String()))
	patterns := strings.FieldsFunc(want, func(r rune) bool { return r == '|' })
	if !slices.EqualFunc(lines, patterns, func(line, pattern string) bool {
		ok := true
		for part := range strings.SplitSeq(pattern, "…") {
			if _, line, ok = strings.Cut(line, part); !ok {
				break
			}
		}
		return ok
	}) {
		t.Errorf("%s\ngot:\n%swant: %s", input, got.Diagnostics, want)
	}
	summary, err := json.Marshal(preview.Of(got, false))
	waits := strings.Contains(string(summary), `"k3sWaits":true`)
	if err != nil || waits != strings.Contains(want, "error:") {
		t.Errorf("%s\nk3s waits: %t, %v", input, waits, err)
	}
}

func TestRegistriesAreReadAsK3sReadsThem(t *testing.T) {
	path := k3s.K3s.RegistriesFile()
	for text, want := range map[string]string{
		"": "",
		"mirrors:\n  '*':\n  a.example: {endpoint: ['https://m', 'm:5000'], rewrite: {'^a/(.*)': b/$1}}": "",
		"configs: {r: {auth: {password: 012}, tls: {insecure_skip_verify: yes}}}":                        "",

		"mirrors:\n  a:\n    endpoints: [m]":                  `warning: c:6: k3s drops this key…"endpoint"?`,
		"Mirrors: {}":                                         `warning: c:4: k3s drops this key…"mirrors"?`,
		"configs: {r: {tls: {insecureSkipVerify: true}}}":     `warning: c:4: …"insecure_skip_verify"?`,
		"configs: {r: {username: u}}":                         "warning: c:4: …use one of auth, tls",
		"auths: {r: {username: u}}":                           "warning: c:4: k3s does not use auths",
		"configs: {'https://r': {}}":                          "warning: c:4: …remove the scheme",
		"mirrors:\n  a:\n  a:":                                "warning: c:6: this registry comes twice",
		"mirrors: {}\n---\nconfigs: {}":                       "warning: c:6: k3s reads only a file's first",
		"mirrors: {a: {endpoint: ['m:port']}}":                "warning: c:4: k3s drops this endpoint",
		"mirrors: {a: {rewrite: {'(': b}}}":                   "warning: c:4: k3s drops this rewrite",
		"mirrors:\n  a:\n    endpoint: https://m":             "error: c:6: endpoint must be a list",
		"mirrors: {a: [m]}":                                   "error: c:4: a registry of mirrors must be a set",
		"mirrors: {a: {endpoint: [{url: m}]}}":                "error: c:4: an endpoint must be one URL",
		"configs: {r: {tls: {insecure_skip_verify: 'true'}}}": "error: c:4: insecure_skip_verify must be true or false",
		"configs: {r: {tls: {insecure_skip_verify: 1}}}":      "error: c:4: insecure_skip_verify must be true or false",
		"mirrors: [": "error: c:",
	} {
		wantFaults(t, text, translateText(written(path, text), nil), want)
		// k3s decodes the file with this library, into a type with these keys.
		if err := yaml11.Unmarshal([]byte(text), new(registries.File)); (err != nil) != strings.HasPrefix(want, "error") {
			t.Errorf("%s\nk3s's parser says %v", text, err)
		}
	}

	bad := k3s.File{Path: path, Data: []byte("\ufeffmirrors:\r\n  a: {endpoint: m}\r\n")}
	wantFaults(t, "by hand", translateText("", nil, bad), "error: "+path+":2: endpoint must be a list")
	wantFaults(t, "replaced", translateText("k3s: {registries: {mirrors: {a: }}}", nil, bad), "")
	wantFaults(t, "overwritten", translateText(written(path, "mirrors:"), nil, bad), "")
	moved := written("/opt/r.yaml", "mirrors: 1") + "k3s: {config: {private-registry: /opt/r.yaml}}"
	wantFaults(t, moved, translateText(moved, nil, bad), "error: c:4: mirrors must be a set")
}

func TestIPFamilies(t *testing.T) {
	const dual = "cluster-cidr: '10.42.0.0/16,fd00:42::/56', service-cidr: '10.43.0.0/16,fd00:43::/112'"
	const v6 = "cluster-cidr: 'fd00:42::/56', service-cidr: 'fd00:43::/112'"
	for config, want := range map[string]string{
		dual:                                   "",
		dual + ", node-ip: '10.0.0.1,fd00::1'": "",
		v6:                                     "",
		"node-ip: 'fd00::1', cluster-dns: 'fd00:43::a'":       "",
		"node-ip: '10.0.0.1,fd00::1'":                         "",
		dual + ", node-ip: 10.0.0.1, vpn-auth-file: /etc/vpn": "",

		dual + ", node-ip: 10.0.0.1": "error: c:1: node-ip is IPv4 alone and cluster-cidr is IPv4 and IPv6",

		v6 + ", node-ip: 10.0.0.1": "error: c:1: node-ip is IPv4 alone and cluster-cidr is IPv6",

		"cluster-cidr: 10.42.0.0/16, service-cidr: 'fd00:43::/112'": "error: c:1: cluster-cidr is IPv4 and service-cidr " +
			"is IPv6",
		"cluster-cidr: '10.42.0.0/16,fd00:42::/56'": "error: c:1: …service-cidr is IPv4,",
		"cluster-cidr: 'fd00:42::/56'":              "warning: c:1: cluster-cidr is IPv6",
		dual + ", node-ip: 'fd00::1,10.0.0.1'":      "error: c:1: node-ip starts with an IPv6 address",
	} {
		wantFaults(t, config, translateText("k3s: {config: {"+config+"}}", nil), want)
	}
}

func TestWhatKubernetesHasRemoved(t *testing.T) {
	const gate = "kube-apiserver-arg: feature-gates=UserNamespacesPodSecurityStandards=true"
	for _, c := range []struct{ version, config, want string }{
		{"v1.35.1+k3s1", gate, "error: c:1: …UserNamespacesPodSecurityStandards, which is removed from Kubernetes 1.35"},
		{"v1.34.2+k3s1", gate, ""},
		{"stable", gate, "warning: c:1: …removed from Kubernetes 1.35"},
		{"v1.35", gate + ", disable-apiserver: true", ""},
		{"v1.35", "kubelet-arg: '--feature-gates+=AllBeta=true, TTLAfterFinished=true'", "error: …TTLAfterFinished"},
		{"v1.35", "kubelet-arg: feature-gates=SidecarContainers=true", ""},
		{"v1.35", "kubelet-arg: feature-gates=SidecarContainers=false", "error: …locked to true"},
		{"v1.35", "kubelet-arg: feature-gates=NodeSwap", "error: …Name=true"},
		{"v1.35", "kubelet-arg: feature-gates=NodeSwop=true", `warning: …"NodeSwap"?`},
		{"v1.40", "kubelet-arg: feature-gates=FromTheFuture=true", ""},
		{"v1.33", "kube-apiserver-arg: feature-gates=ConstrainedImpersonation=true", "warning: …came with Kubernetes 1.35"},
		{"v1.35", "kube-apiserver-arg: 'enable-admission-plugins=NodeRestriction,PodSecurityPolicy'",
			"error: …PodSecurityPolicy"},
		{"v1.35", "kube-controller-arg: pod-eviction-timeout=1m", "error: …the argument pod-eviction-timeout"},
		{"v1.35", "etcd-arg: feature-gates=StopGRPCServiceOnDefrag=true", ""},
	} {
		wantFaults(t, c.version+" "+c.config, translateText("k3s: {config: {"+c.config+"}}", imageOf(c.version)), c.want)
	}
}

const manifestsDir = "/var/lib/rancher/k3s/server/manifests/"

func object(apiVersion, kind, name, rest string) string {
	return fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: %s}\n%s", apiVersion, kind, name, rest)
}

func TestWrittenManifests(t *testing.T) {
	a, b := object("v1", "ConfigMap", "a", ""), object("v1", "ConfigMap", "b", "")
	claim := func(spec string) string { return object("v1", "PersistentVolumeClaim", "data", "spec: {"+spec+"}") }
	chart := object("helm.cattle.io/v1", "HelmChart", "x", "")
	policy := object("networking.k8s.io/v1", "NetworkPolicy", "x", "")
	for _, c := range []struct {
		files           []string
		component, want string
	}{
		{files: []string{"a.yaml", a, "b.v2.YML", b, "empty.yaml", "# none"}},
		{files: []string{"a_b.yaml", a}, want: "warning: c:4: k3s names an Addon after the manifest a_b.yaml"},
		{files: []string{"App.yaml", a}, want: "warning: …Kubernetes refuses that name"},
		{files: []string{"a_b.yaml", "x", "a_b.yaml.skip", ""}},
		{files: []string{"a.yaml.txt", a}, want: "warning: …k3s does not apply a.yaml.txt"},
		{files: []string{"x/cm.yaml", a, "y/cm.yaml", b}, want: "warning: …y/cm.yaml has the name of the manifest x/cm.yaml"},
		{files: []string{"app.a.yaml", a, "app.b.yaml", b}, want: `warning: …both are the Addon "app"`},
		{files: []string{"a.yaml", a, "b.yaml", a}, want: "warning: …ConfigMap default/a is also in a.yaml"},
		{files: []string{"a.yaml", a + "---\nmirrors: {}"},
			want: "warning: c:8: manifest a.yaml: the document has no apiVersion"},
		{files: []string{"a.yaml", "{apiVersion: v1, kind: Pod, metadata: {name: a}}"}, want: "warning: …for JSON"},
		{files: []string{"a.json", `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}`}},
		{files: []string{"a.yaml", "a: ["}, want: "warning: …manifest a.yaml: "},
		{files: []string{"a.yaml", object("extensions/v1beta1", "Ingress", "a", "")}, want: "warning: c:4: …removed Ingress"},
		{files: []string{"a.yaml", chart}, want: "warning: c:4: …add helm-controller to components"},
		{files: []string{"a.yaml", chart}, component: "helm-controller"},
		{files: []string{"a.yaml", policy}, want: "warning: c:4: …nothing would enforce NetworkPolicy default/x"},
		{files: []string{"a.yaml", policy}, component: "network-policy"},
		{files: []string{"a.yaml", claim("")}, want: "warning: c:4: …no storage class to bind it"},
		{files: []string{"a.yaml", claim("")}, component: "local-storage"},
		{files: []string{"a.yaml", claim("storageClassName: x")}, component: "local-storage", want: `warning: …class "x"`},
		{files: []string{"a.yaml", claim("storageClassName: x"), "b.yaml",
			object("storage.k8s.io/v1", "StorageClass", "x", "")}},
		{files: []string{"a.yaml", claim(""), "b.yaml", object("v1", "PersistentVolume", "x", "")}},
		{
			files: []string{"a.yaml", object("apps/v1", "StatefulSet", "db", "spec: {volumeClaimTemplates: [{spec: {}}]}")},
			want:  "warning: …StatefulSet default/db claims a volume",
		},
		{files: []string{"coredns.yaml", a}, component: "coredns", want: "warning: …has the name of a packaged one"},
	} {
		for i := 0; i < len(c.files); i += 2 {
			c.files[i] = manifestsDir + c.files[i]
		}
		config := written(c.files...)
		wantFaults(t, config, translateText(config, imageOf("v1.35", c.component)), c.want)
	}
}

func TestAManifestMayHaveAnOmittedComponentsName(t *testing.T) {
	config := written(manifestsDir+"traefik.yaml", object("v1", "ConfigMap", "a", "")) + "k3s: {args: [--disable=traefik]}"
	got := translateText(config, imageOf("v1.35"))
	wantFaults(t, config, got, "")
	disable := got.K3s.Values("disable")
	if slices.Contains(disable, "traefik") || !slices.Contains(got.K3s.Disabled, "traefik") {
		t.Errorf("k3s is given disable %v, and %v is off", disable, got.K3s.Disabled)
	}
}

func TestMaskingGoesByPlace(t *testing.T) {
	const config = `
k3os:
  environment: {A: hush1, HOOK: "https://h.example/x?t=hush2",
    https_proxy: "http://u:hush3@proxy.example/?hush4", TZ: Europe/Oslo}
mounts:
- {device: //nas/a, path: /mnt/a, type: cifs, options: "user=u%hush5"}
- {device: "https://u:hush6@dav.example/", path: /mnt/b, type: davfs}
- {device: "nas:/c", path: /mnt/c, type: nfs, options: "ro,nfsvers=4.2"}
k3s:
  config:
    novel: hush7
    kube-apiserver-arg: ["oidc-issuer-url=https://id.example/?mail=a@b&k=hush8", v=2]
    etcd-s3-endpoint: https://s3.example/?sig=hush9
`
	got := translateText(config, nil)
	for _, show := range []bool{false, true} {
		summary, err := json.Marshal(preview.Of(got, show))
		if err != nil {
			t.Fatal(err)
		}
		for _, output := range []string{string(summary), preview.Of(got, show).Text()} {
			for id := 1; id <= 9; id++ {
				if strings.Contains(output, fmt.Sprint("hush", id)) != show {
					t.Errorf("hush%d with secrets shown=%t", id, show)
				}
			}
			for _, harmless := range []string{"Europe/Oslo", "nfsvers=4.2", "v=2", "s3.example"} {
				if !strings.Contains(output, harmless) {
					t.Errorf("%s is hidden", harmless)
				}
			}
		}
	}
	for _, config := range []string{
		"k3s: {config: {token: a,hush}}",
		written(k3s.K3s.ConfigFile(), "{token:hush, v: 1}"),
		written(k3s.K3s.ConfigFile(), "{token: a,hush}"),
		written(k3s.K3s.ConfigDir+"/registries.yaml", "configs: {r: {auth: {password:hush, username: u}}}"),
	} {
		if found := translateText(config, nil).Diagnostics.String(); found == "" || strings.Contains(found, "hush") {
			t.Errorf("%s\ngives %q", config, found)
		}
	}
}
