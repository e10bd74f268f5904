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
	"slices"
	"strings"
	"testing"

	"kiln/cluster/vm"
	"kiln/e2e/registrytest"
	"kiln/internal/layout"
)

// componentMarks matches text that only the components' manifests and programs hold.
const componentMarks = `coredns/coredns/coremain|k8s-app: kube-dns|rancher\.io/local-path|sigs\.k8s\.io/metrics-server/cmd|` +
	`k8s-app: metrics-server|handler: nvidia|name: traefik|BusyBox v1`

func TestOmittedComponentsAreNotOnTheDisk(t *testing.T) {
	marks := func(image string) []string {
		out, _ := tryCommand("env", "LC_ALL=C", "grep", "-aoE", componentMarks, image) // status 1 is no match
		return slices.Compact(slices.Sorted(strings.Lines(out)))
	}
	if found := marks(quickstart(t, "vm-amd64")); len(found) < 5 {
		t.Fatalf("the quick start holds only %q, so the search would prove nothing", found)
	}
	image := build(t, map[string]string{"kiln.yaml": "name: bare\nk3s: {source: build}\ncomponents: []\n"})
	if found := marks(image); len(found) > 0 {
		t.Errorf("the disk holds %q", found)
	}
	root := extractRoot(t, image)
	named := regexp.MustCompile(`(?m)^.*(coredns|local-(path|storage)|metrics-server|traefik|klipper|runtimes|busybox).*$`)
	if files := named.FindAllString(command(t, "find", root, "-printf", `%P\n`), -1); len(files) > 0 {
		t.Errorf("the root holds %q", files)
	}
	archives, _ := filepath.Glob(filepath.Join(root, layout.ImagesDir, "*"))
	if len(archives) != 1 {
		t.Fatalf("the image archives are %q, want that of pause alone", archives)
	}
	check(t, holds("kiln.local/pause:")(tryCommand("tar", "-xOf", archives[0], "index.json")))
}

func chartImage(t *testing.T, version, components string) string {
	return build(t, map[string]string{
		"kiln.yaml": fmt.Sprintf(`name: charted
version: %s
k3s: {source: build}
components: [%s]
addons:
  - {name: web, chart: {path: web, namespace: shop, values: {page: from a chart}}}
`, version, components),
		"web/Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.0.0\n",
		"web/templates/pod.yaml": `apiVersion: v1
kind: Pod
metadata: {name: {{ .Release.Name }} }
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: web
      image: kiln.local/busybox:1
      command: [sh, -c, "echo {{ .Values.page }}; exec sleep 86400"]
`,
	})
}

const mirrorConfig = `hostname: charted
write_files:
  - {path: /etc/rancher/k3s/mirror-ca.crt, content: %q}
k3s:
  registries:
    mirrors:
      registry.example: {endpoint: ["https://10.0.2.100"]}
    configs:
      10.0.2.100:
        auth: {username: puller, password: "p%%$s w'rd"}
        tls: {ca_file: /etc/rancher/k3s/mirror-ca.crt}
`

// privateMirror serves app:1 over TLS to one login, and returns its address and certificate.
func privateMirror(t *testing.T) (address string, certificate []byte) {
	registry := registrytest.Start(t)
	registry.Push("app:1", registrytest.Marked(t, "private"))
	certFile, keyFile := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	command(t, "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
		"-subj", "/CN=mirror", "-addext", "subjectAltName=IP:10.0.2.100", "-out", certFile, "-keyout", keyFile)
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

// TestComponentsComeAndGo runs a chart and metrics-server, and then moves the node to an image
// without metrics-server and local-storage.
func TestComponentsComeAndGo(t *testing.T) {
	full, lean := chartImage(t, "1.0.0", "coredns, local-storage, metrics-server"), chartImage(t, "1.1.0", "coredns")
	mirror, certificate := privateMirror(t)
	n := boot(t, machine{
		Image:   full,
		Files:   map[string]string{"user-data": fmt.Sprintf(mirrorConfig, certificate)},
		Options: vm.Options{NetOptions: []string{forward("10.0.2.100:443", mirror)}},
	})
	c := n.cluster()
	c.waitReady("charted")
	c.apply(probePod)
	c.await("the chart's pod", "from a chart", "logs", "-n", "shop", "web")
	check(t, holds("sha256:")(n.try("sudo crictl pull registry.example/app:1")))
	c.await("a file in a volume", "", "exec", "probe", "--", "sh", "-c", "echo kept > /data/note")
	c.await("kubectl top", "charted", "top", "node")
	if status := n.run("kiln-node status"); !regexp.MustCompile(`web\b.*applied`).MatchString(status) {
		t.Errorf("the status does not show the addon as applied:\n%s", status)
	}

	n.write("/etc/rancher/k3s/config.yaml.d/99-undo.yaml", "disable: []\n")
	n.powerOff()
	replaceSystem(t, n.Disk, lean)
	n.start(n.Options)
	c = n.cluster()
	n.await("the omitted components are gone", readyTimeout, func() error {
		out, err := c.try("get", "deployments,storageclasses", "-n", "kube-system", "-o", "name")
		if err == nil && out != "deployment.apps/coredns" {
			return fmt.Errorf("there are %q", out)
		}
		return err
	})
	c.await("the volume's file", "kept", "exec", "probe", "--", "cat", "/data/note")
}

// replaceSystem gives a disk the boot partition and root of another image, and leaves its state alone.
func replaceSystem(t *testing.T, disk, image string) {
	t.Helper()
	for number, start := range map[int]int64{1: layout.BootStart, 3: layout.SlotStart} {
		content := partition(t, image, number)
		info, err := os.Stat(content)
		check(t, err)
		command(t, "qemu-io", "-c", fmt.Sprintf("write -s %s %d %d", content, start, info.Size()), disk)
	}
}
