package resolve

import (
	"path/filepath"
	"testing"

	"kiln/k3s"
)

func TestLoadChecksAllThatAHostHolds(t *testing.T) {
	root := folder(t, "root", tree{
		"etc/rancher/k3s/config.yaml": "data-dir: /data\ncluster-cidr: 10.42.0.0/16\nservice-cidr: fd00:43::/112\n" +
			"kubelet-arg: [feature-gates=TTLAfterFinished=true]",
		"etc/rancher/k3s/registries.yaml":    "mirrors:\n  a: {endpoint: m}",
		"data/server/manifests/coredns.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}",
		"data/server/manifests/a_b.yaml":     "mirrors: {}",
	})
	wantDiagnostics(t, load(t, filepath.Join(root, k3s.K3s.ConfigDir), "").Diagnostics,
		"warning: …config.yaml:4: …TTLAfterFinished", "warning: …config.yaml:3: cluster-cidr is IPv4",
		"error: …registries.yaml:2: endpoint must be a list",
		"warning: …a_b.yaml: k3s names an Addon", "warning: …a_b.yaml:1: …no apiVersion")
}

func TestLoadTracesDropinsBackToTheirSource(t *testing.T) {
	source := argsLayer("/boot/config/my config.yaml", "--tls-san=a", "--node-name=n", "--tls-san=b")
	files := tree{"config.yaml.d/50-kiln-02-old.yaml": "# kiln writes this file from old. Edits are lost.\ndebug: true\n"}
	for name, text := range Config(k3s.Input{Layers: []k3s.Layer{source}}).Dropins {
		files["config.yaml.d/"+name] = text
	}
	equal(t, "text", explain(t, load(t, folder(t, "k3s", files), ""), k3s.ExplainOptions{}), `debug: true
  set by old (through 50-kiln-02-old.yaml)
node-name: n
  set by /boot/config/my config.yaml:2 (through 50-kiln-01-my-config.yaml)
tls-san: [a, b]
  [a] from /boot/config/my config.yaml:1 (through 50-kiln-01-my-config.yaml)
  [b] from /boot/config/my config.yaml:3 (through 50-kiln-01-my-config.yaml)
`)
}
