package resolve

import (
	"encoding/json"
	"strings"
	"testing"

	"kiln/internal/manifest"
	"kiln/k3s"
)

func TestOneDropinForEachSource(t *testing.T) {
	base := argsLayer("/usr/share/kiln/config.yaml", "--disable=traefik", "--node-ip=10.0.0.1", "--node-name=old",
		"--kubelet-arg=a=1")
	base.Labels = []k3s.Pair{
		{Key: "zone", Value: "a", At: at(base.File, 8)}, {Key: "keep", Value: "1", At: at(base.File, 9)},
	}
	base.Taints = []k3s.Value{
		{Text: "k=1:NoSchedule", At: at(base.File, 10)}, {Text: "k=1:NoExecute", At: at(base.File, 11)},
	}
	user := configLayer(t, "cidata/user-data", `disable+: servicelb
node_ip: [10.0.0.2, "fd00::2"]
nodeName: new
write-kubeconfig-mode: 0644
cluster-init: yes
node-label: {zone: b}
node-taint: k=2:NoSchedule
kubelet-arg: [a=2]
token:
`)
	c := Config(k3s.Input{Layers: []k3s.Layer{base, {File: "empty"}, user}})
	wantDiagnostics(t, c.Diagnostics)
	equal(t, "drop-ins", c.Dropins, tree{
		"50-kiln-01-config.yaml": `# kiln writes this file from /usr/share/kiln/config.yaml. Edits are lost.
# Lines there: disable 1, kubelet-arg 4, node-label 9, node-name 3, node-taint 11
disable+:
  - "traefik"
kubelet-arg+:
  - "a=1"
node-label+:
  - "keep=1"
node-name: "old"
node-taint+:
  - "k=1:NoExecute"
`,
		"50-kiln-03-user-data.yaml": `# kiln writes this file from cidata/user-data. Edits are lost.
# Lines there: cluster-init 5, disable 1, kubelet-arg 8, node-ip 2 2, ` +
			`node-label 6, node-name 3, node-taint 7, write-kubeconfig-mode 4
cluster-init: true
disable+:
  - "servicelb"
kubelet-arg+:
  - "a=2"
node-ip+:
  - "10.0.0.2"
  - "fd00::2"
node-label+:
  - "zone=b"
node-name: "new"
node-taint+:
  - "k=2:NoSchedule"
write-kubeconfig-mode: "0644"
`,
	})
	for name, lines := range map[string][2]int{
		"node-name": {3, 3}, "node-ip": {2, 2}, "node-label": {6, 8}, "node-taint": {7, 10},
	} {
		s := c.Settings[name]
		if s.Pos != at(user.File, lines[0]) || len(s.Overridden) != 1 || s.Overridden[0].Pos != at(base.File, lines[1]) {
			t.Errorf("%s = %+v", name, s)
		}
	}
}

func TestRole(t *testing.T) {
	const url = "https://s:6443"
	join := k3s.Layer{ServerURL: k3s.Value{Text: url, At: at("j", 1)}, Token: k3s.Value{Text: "x", At: at("j", 2)}}
	for name, c := range map[string]struct {
		layers []k3s.Layer
		want   k3s.Role
		found  []string
	}{
		"nothing":        {nil, k3s.Server, nil},
		"server_url":     {[]k3s.Layer{join}, k3s.Agent, nil},
		"joining server": {[]k3s.Layer{argsLayer("a", "server"), join}, k3s.Server, nil},
		"later source": {
			[]k3s.Layer{argsLayer("a", "server"), join, {Role: k3s.Value{Text: "Agent", At: at("b", 1)}}}, k3s.Agent, nil,
		},
		"K3S_URL": {
			[]k3s.Layer{
				{Env: []k3s.Pair{{Key: "K3S_URL", Value: url, At: at("e", 1)}, {Key: "K3S_TOKEN", Value: "x", At: at("e", 2)}}},
			}, k3s.Agent, nil,
		},
		"k3s.config": {[]k3s.Layer{configLayer(t, "c", "{server: '"+url+"', token: x}")}, k3s.Agent, nil},
		"--server, a k3OS": {
			[]k3s.Layer{argsLayer("a", "--server="+url, "-t=x")}, k3s.Server, []string{"warning: a:1: no role is given"},
		},
		"unknown": {
			[]k3s.Layer{{Role: k3s.Value{Text: "worker", At: at("b", 1)}}}, k3s.Server,
			[]string{"error: b:1: the role is server"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			config := Config(k3s.Input{Layers: c.layers})
			equal(t, "args", config.Args, []string{string(c.want)})
			wantDiagnostics(t, config.Diagnostics, c.found...)
		})
	}
}

func TestShorthandIsAFallback(t *testing.T) {
	l := k3s.Layer{
		File: "a", Token: k3s.Value{Text: "short", At: at("a", 5)},
		Env: []k3s.Pair{
			{Key: "K3S_TOKEN", Value: "variable", At: at("a", 6)}, {Key: "HTTP_PROXY", Value: "p", At: at("a", 7)},
		},
	}
	c := Config(k3s.Input{Layers: []k3s.Layer{l}})
	equal(t, "token", c.Value("token"), "short")
	equal(t, "env", c.Env, l.Env[1:])
	beside := Config(k3s.Input{Layers: []k3s.Layer{l}, Files: onNode(tree{"config.yaml": "t: file"})})
	equal(t, "token beside config.yaml", beside.Value("token"), "file")
	l.Args = argsLayer("a", "--token=arg").Args
	equal(t, "token beside args", Config(k3s.Input{Layers: []k3s.Layer{l}}).Value("token"), "arg")
	later := k3s.Layer{File: "b", Token: k3s.Value{Text: "later", At: at("b", 1)}}
	equal(t, "token of a later source", Config(k3s.Input{Layers: []k3s.Layer{l, later}}).Value("token"), "later")
}

func TestConfigSection(t *testing.T) {
	const text = "from-the-future: [1, 2]\nnode-nme: a\ndisable: []\ntls-san: [[a]]\nnode-name: [a, b]\n"
	c := Config(k3s.Input{Layers: []k3s.Layer{configLayer(t, "c", text)}})
	equal(t, "effective", c.Effective(), values{"from-the-future": {"1", "2"}, "node-nme": {"a"}})
	wantDiagnostics(t, c.Diagnostics, "warning: c:1: …passes it on", `warning: c:2: …"node-name"?`,
		"warning: c:3: disable is empty",
		"error: c:4: tls-san takes text", "error: c:5: node-name takes one value")
}

func TestImage(t *testing.T) {
	image := &manifest.Manifest{
		Components: []string{"coredns", "local-storage", "metrics-server", "runtimes", "helm-controller"},
		Addons:     []manifest.Addon{{Name: "hello"}},
		K3s:        manifest.K3s{Version: "v1.35.1+k3s1", Flannel: "none", PauseImage: "kiln.local/pause:1"},
	}
	c := Config(k3s.Input{
		Image: image, Layers: []k3s.Layer{argsLayer("a", "--disable=hello", "--flannel-backend=vxlan")},
		Files: onNode(tree{"config.yaml.d/99.yaml": "disable: []\ndisable-network-policy: false"}),
	})
	equal(t, "args", c.Args, []string{
		"server", "--disable=traefik.yaml", "--disable=servicelb", "--disable-network-policy", "--flannel-backend=none",
	})
	equal(t, "disabled", c.Disabled, []string{"network-policy", "servicelb", "traefik"})
	equal(t, "pause", c.Value("pause-image"), "kiln.local/pause:1")
	wantDiagnostics(t, c.Diagnostics, "99.yaml:1: …hello comes back", "99.yaml:2: disable-network-policy stays true",
		"a:2: flannel-backend stays none")

	agent := Config(k3s.Input{
		Image: image, Layers: []k3s.Layer{argsLayer("a", "agent -s https://s -t x")},
		Files: onNode(tree{"config.yaml": "pause-image: mine"}),
	})
	equal(t, "an agent's args", agent.Args, []string{"agent"})
	equal(t, "own pause image", agent.Value("pause-image"), "mine")
	wantDiagnostics(t, agent.Diagnostics)
}

func TestHandWrittenFiles(t *testing.T) {
	for text, want := range map[string]string{
		"debug: true\ndisable:\n":            "error: u:12: disable has an empty item",
		"disable:\n- traefik\n- a,\n":        "error: u:13: disable has an empty item|warning: u:13: disable names \"a\"",
		"disable: [flannel]":                 "warning: u:11: …flannel-backend=none",
		"write-kubeconfig-mode: 0644":        "warning: u:11: …into 420",
		"token: 012345":                      "warning: u:11: YAML reads token as a number",
		"token: a\nt: b":                     "error: u:12: k3s exits on two names",
		"no-deploy: traefik":                 "warning: u:11: k3s skips …retired",
		"--debug: true":                      "error: u:11: this key is written like a flag",
		"debug: true\n---\ndisable: traefik": "warning: u:13: k3s reads only a file's first",
		"\n- server":                         "error: u:12: k3s cannot read this file",
		"a: b\n\tc: d":                       "error: u:12: …not valid YAML",
		"node-label: {a: b}":                 "warning: u:11: node-label takes text|error: u:11: node-label key",
		"a: " + strings.Repeat("[", 200):     "error: u:11: ",
	} {
		c := Config(k3s.Input{
			Files: []k3s.File{{Path: k3s.K3s.ConfigFile(), Data: []byte(text), At: at("u", 11), Verbatim: true}},
		})
		wantDiagnostics(t, c.Diagnostics, strings.Split(want, "|")...)
	}
	c := Config(k3s.Input{Layers: []k3s.Layer{argsLayer("a", "agent -s https://s -t x")}, Files: onNode(tree{
		"config.yaml": "\ndisable: traefik", "config.yaml.d/50-kiln-01-old.yaml": "stale: 1", "config.yaml.d/x.conf": "",
	})})
	wantDiagnostics(t, c.Diagnostics, "warning: …x.conf: k3s does not read",
		"error: /etc/rancher/k3s/config.yaml:2: a k3s agent exits on disable")
}

func TestAnEarlierRecordKeepsKeysThatANewerK3sMayKnow(t *testing.T) {
	c := Config(k3s.Input{Files: onNode(tree{"config.yaml": "debug: yes\nfrom-the-future: a\nno-deploy: traefik"})})
	c.HandWritten = nil
	equal(t, "files", c.Files(), tree{"config.yaml": "debug: true\n\"from-the-future+\":\n  - \"a\"\n"})
	equal(t, "changed", k3s.Changed(Config(k3s.Input{}), c), []string{"debug", "from-the-future"})
}

func TestLimits(t *testing.T) {
	many := strings.Repeat("a,", 10_000) + "a"
	c := Config(k3s.Input{
		Layers: []k3s.Layer{argsLayer("a", "--disable="+many, "--debug")},
		Files:  onNode(tree{"config.yaml": "disable: " + many}),
	})
	wantDiagnostics(t, c.Diagnostics, "error: a:1: …limit of 10000 values",
		"error: …config.yaml:1: …limit of 10000 values")
}

func TestConfigFlagIsReadIn(t *testing.T) {
	c := Config(k3s.Input{
		Layers: []k3s.Layer{argsLayer("a", "--config=/opt/k3s.yaml", "--tls-san=b")},
		Files:  []k3s.File{{Path: "/opt/k3s.yaml", Data: []byte("tls-san: a\ndebug: true")}},
	})
	equal(t, "effective", c.Effective(), values{"tls-san": {"a", "b"}, "debug": {"true"}})
}

func TestManifestNames(t *testing.T) {
	var files []k3s.File
	for i, name := range []string{"coredns.yaml", "mine.yaml", "off/x.yml", "traefik-config.yaml", "traefik.yaml"} {
		files = append(files, k3s.File{Path: "/data/server/manifests/" + name, At: at("u", i+1)})
	}
	c := Config(k3s.Input{Layers: []k3s.Layer{argsLayer("a", "-d /data --disable coredns off")}, Files: files})
	wantDiagnostics(t, c.Diagnostics, "u:1: k3s deletes", "u:3: k3s deletes", "u:5: …has the name of a packaged one")
}

func TestNoSecretShows(t *testing.T) {
	l := argsLayer("a", "--token=S3CRET-old", "--token", "S3CRET", "S3CRET-stray", "--tokn=S3CRET",
		"--datastore-endpoint=S3CRET",
		"--kube-apiserver-arg=oidc-client-secret=S3CRET", "--etcd-arg=url=https://u:S3CRET@h", "--server=http://u:S3CRET@h",
		"--cluster-secret S3CRET")
	l.Env = []k3s.Pair{
		{Key: "HTTPS_PROXY", Value: "http://u:S3CRET@h", At: at("a", 1)},
		{Key: "ALL_PROXY", Value: "u:S3CRET@h", At: at("a", 1)},
		{Key: "AWS_SECRET_ACCESS_KEY", Value: "S3CRET", At: at("a", 1)},
	}
	l.Config = configLayer(t, "a", "new-password: S3CRET\nagent-token: \"S3CRET\\n\\\"S3CRET\"").Config
	c := Config(k3s.Input{
		Layers: []k3s.Layer{l},
		Files:  onNode(tree{"config.yaml": "vpn-auth: S3CRET\ntoken=S3CRET: x", "config.yaml.d/a.yaml": "S3CRET"}),
	})
	shown, err := json.MarshalIndent(c.Masked(), "", " ")
	if err != nil || strings.Contains(string(shown), "S3CRET") {
		t.Errorf("%s, %v", shown, err)
	}
	equal(t, "the original's token", c.Value("token"), "S3CRET")
}

func TestCompare(t *testing.T) {
	const base = "token: a\ndisable: [traefik, servicelb]\nkubelet-arg: [a=1, b=1, b=2]\nnode-label: [a=1, b=2]\n"
	resolve := func(text string) *k3s.Config { return Config(k3s.Input{Files: onNode(tree{"config.yaml": text})}) }
	var before *k3s.Config
	if stored, err := json.Marshal(resolve(base)); err != nil || json.Unmarshal(stored, &before) != nil {
		t.Fatal("the config does not survive JSON")
	}
	for edit, want := range map[string]struct{ changed, fixed string }{
		"# a comment":                   {},
		"disable: 'servicelb, traefik'": {},
		"kubelet-arg: [b=1, a=1, b=2]\nnode-label: [b=2, a=0, a=1]":           {},
		"cluster-cidr: 10.42.0.0/16\ncluster-init: no\netcd-s3-timeout: 300s": {},
		"data-dir: /var/lib/rancher/k3s/":                                     {},
		"kubelet-arg: [a=1, b=2, b=1]":                                        {changed: "kubelet-arg"},
		"tls-san-security: false":                                             {changed: "tls-san-security"},
		"token: b":                                                            {"token", "config.yaml:5: token is fixed"},
		"cluster-init: true":                                                  {"cluster-init", "cluster-init is fixed"},
		"service-cidr: 10.9.0.0/16":                                           {"service-cidr", "service-cidr is fixed"},
		"server: https://other":                                               {"server", "the datastore"},
	} {
		after := resolve(base + edit)
		equal(t, edit, strings.Join(k3s.Changed(before, after), " "), want.changed)
		if want.fixed == "" {
			wantDiagnostics(t, k3s.Irreversible(before, after, "n", "n"))
		} else {
			wantDiagnostics(t, k3s.Irreversible(before, after, "n", "n"), want.fixed)
		}
	}
	agent := Config(k3s.Input{
		Layers: []k3s.Layer{
			{ServerURL: k3s.Value{Text: "https://s"}, Token: k3s.Value{Text: "a"}, Env: []k3s.Pair{{Key: "A"}}},
		},
	})
	equal(t, "server to agent", k3s.Changed(resolve("token: a"), agent), []string{"role", "server", "$A"})
	wantDiagnostics(t, k3s.Irreversible(before, agent, "n", "n"), "the role (server) is fixed")
}
