//go:build e2e

package e2e

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"kiln/cluster/vm"
	"kiln/e2e/registrytest"
)

const addonPod = `apiVersion: v1
kind: Pod
metadata: %s
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - {name: main, image: "kiln.local/busybox:1", command: [sh, -c, "trap exit TERM; echo %s; sleep 86400 & wait"]}
`

const addonsSpec = `k3s: {source: build}
components: [%s]
addons:
  - {name: %s, manifests: [%[2]s.yaml]}
  - {name: web, chart: {path: web, namespace: shop, values: {page: from a chart}}}
`

// publishAddons publishes an image with a chart, and an addon whose pod prints the given words.
func (s *site) publishAddons(version, components, addon, words string, formats ...string) string {
	s.t.Helper()
	return s.publish(version, fmt.Sprintf(addonsSpec, components, addon), map[string]string{
		addon + ".yaml":          fmt.Sprintf(addonPod, "{name: "+addon+", namespace: default}", words),
		"web/Chart.yaml":         "apiVersion: v2\nname: web\nversion: 1.0.0\n",
		"web/templates/pod.yaml": fmt.Sprintf(addonPod, "{name: {{ .Release.Name }} }", "{{ .Values.page }}"),
	}, formats...)
}

// The drop-in tries to bring back whatever an image omits.
const upgradeConfig = `hostname: edge
k3os: {token: not-for-the-bundle}
write_files:
  - {path: /etc/rancher/k3s/mirror-ca.crt, content: %q}
  - {path: /etc/rancher/k3s/config.yaml.d/99-undo.yaml, content: "disable: []"}
k3s:
  registries:
    mirrors:
      registry.example: {endpoint: ["http://10.0.2.100"]}
      private.example: {endpoint: ["https://10.0.2.101"]}
    configs:
      10.0.2.101:
        auth: {username: puller, password: "p%%$s w'rd"}
        tls: {ca_file: /etc/rancher/k3s/mirror-ca.crt}
`

// privateMirror serves app:1 over TLS to one login, and returns its address and certificate.
func privateMirror(t *testing.T) (address string, certificate []byte) {
	registry := registrytest.Start(t)
	registry.Push("app:1", registrytest.Marked(t, "private"))
	certFile, keyFile := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	command(t, "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
		"-subj", "/CN=mirror", "-addext", "subjectAltName=IP:10.0.2.101", "-out", certFile, "-keyout", keyFile)
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	check(t, err)
	mirror := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "puller" || password != "p%$s w'rd" {
			w.Header().Set("WWW-Authenticate", `Basic realm="mirror"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		registry.Config.Handler.ServeHTTP(w, r)
	}))
	mirror.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	mirror.StartTLS()
	t.Cleanup(mirror.Close)
	certificate, err = os.ReadFile(certFile)
	check(t, err)
	return mirror.Listener.Addr().String(), certificate
}

// TestUpgradeAndRollBack moves a node to an image with another addon and fewer components, and back.
func TestUpgradeAndRollBack(t *testing.T) {
	const components = "coredns, local-storage, metrics-server"
	s := newSite(t, "vm-amd64")
	first := s.publishAddons("1.0.0", components, "first", "one")
	compressed, err := os.Stat(s.publishAddons("2.0.0", "coredns", "second", "two", "raw.zst") + ".zst")
	check(t, err)
	s.publishAddons("1.0.1", components, "first", strings.Repeat("longer ", 1000))

	mirror, certificate := privateMirror(t)
	options := vm.Options{NetOptions: []string{forward("10.0.2.101:443", mirror)}}
	n := s.boot(first, fmt.Sprintf(upgradeConfig, certificate), options)
	c := n.cluster()
	c.waitReady("edge")
	c.storeNote()
	identity := func() string {
		return n.run(identityScript) + c.kubectl("get", "node/edge", "pod/probe", "-o", "jsonpath={..metadata.uid}")
	}
	before := identity()
	wantCluster := func(t *testing.T, version, objects string) {
		t.Helper()
		n.awaitOutcome(version, version)
		c.awaitExactly(objects, "get", "storageclass/local-path", "pod/first", "pod/second", "--ignore-not-found",
			"-o", "jsonpath={..metadata.name}")
		c.await("the version's label", version, "get", "node", "edge", "-o", "jsonpath={.metadata.labels.kiln/version}")
		c.awaitNote()
		if after := identity(); after != before {
			t.Errorf("on %s the node is\n%s\nwant\n%s", version, after, before)
		}
	}

	n.subtest("a chart", func(t *testing.T) {
		c.await("the chart's pod", "from a chart", "logs", "-n", "shop", "web")
		if status := n.run("kiln-node status"); !regexp.MustCompile(`web\b.*applied`).MatchString(status) {
			t.Errorf("the status does not show the addon as applied:\n%s", status)
		}
	})
	n.subtest("a private mirror", func(*testing.T) { n.expect("sudo crictl pull private.example/app:1", "sha256:") })

	// metrics-server gathers its first figures meanwhile.
	moved := s.stage(n, "2.0.0")
	if t.Logf("the compressed image has %d bytes", compressed.Size()); moved*20 > compressed.Size() {
		t.Errorf("the upgrade moved %d bytes, over 5%% of that", moved)
	}
	n.subtest("metrics-server", func(*testing.T) { c.await("kubectl top", "edge", "top", "node") })

	n.step("the upgrade", func(t *testing.T) {
		n.bootTrial()
		wantCluster(t, "2.0.0", "second")
		n.expect("! grep kiln.trial /proc/cmdline && sudo cat /run/kiln/boot.json", `"trial":true`)
		n.run("test -e /run/systemd/system.conf.d/99-kiln-trial.conf")
		c.awaitExactly("deployment.apps/coredns", "get", "deployments,storageclasses", "-n", "kube-system", "-o", "name")
		c.await("the new addon", "two", "logs", "second")
	})
	n.step("the rollback", func(t *testing.T) {
		n.reboot("sudo kiln-node rollback")
		wantCluster(t, "1.0.0", "local-path first")
	})
	n.subtest("a change of one manifest moves little", func(t *testing.T) {
		if moved := s.stage(n, "1.0.1"); moved > 2<<20 {
			t.Errorf("it moved %d bytes", moved)
		}
	})
	n.subtest("a bundle", func(t *testing.T) {
		bundle := n.run("sudo kiln-node bundle /tmp/b.tar.gz >/dev/null && tar -xzOf /tmp/b.tar.gz")
		if strings.Contains(bundle, "not-for-the-bundle") || !strings.Contains(bundle, "has passed its trial") {
			t.Error("the bundle has the token, or lacks the journal")
		}
	})
}
