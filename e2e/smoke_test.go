//go:build e2e

package e2e

import (
	"crypto/tls"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const k3osConfig = `hostname: smoke
k3os:
  k3s_args: [server, --no-deploy=runtimes, --tls-san, kiln.example]
  labels:
    region: attic
`

func TestSmoke(t *testing.T)      { smoke(t, "vm-amd64") }
func TestSmokeARM64(t *testing.T) { smoke(t, "vm-arm64") }

func smoke(t *testing.T, board string) {
	image, dir := quickstart(t, board), t.TempDir()
	config := tempFile(t, "config.yaml", k3osConfig)

	s := launch(t, image, dir, "--config", config)
	s.waitReady("smoke")
	s.apply(probePod)
	check(t, holds("attic")(s.try("get", "node", "smoke", "-o", "jsonpath={.metadata.labels.region}")))
	if names := s.certificateNames(); !slices.Contains(names, "kiln.example") {
		t.Errorf("the API's certificate is for %q, want kiln.example among them", names)
	}
	check(t, holds("node/smoke")(s.trySSH("node1", "kubectl get nodes -o name")))
	s.watch("pod/probe", "condition=Ready")
	s.awaitPage()
	t.Run("the status counts the addon's pods", func(t *testing.T) {
		eventually(t, "the count", bootTimeout, func() error {
			return holds("hello (apply): applied, 1 of 1 pods ready")(s.trySSH("node1", "sudo kiln-node status"))
		})
	})
	s.kubectl("exec", "probe", "--", "sh", "-c", "echo kept > /data/note && sync")
	if classes := s.kubectl("get", "runtimeclasses", "-o", "name"); classes != "" {
		t.Errorf("runtimes is disabled, but there are RuntimeClasses:\n%s", classes)
	}
	if failed := s.ssh("node1", "systemctl --failed --no-legend"); failed != "" {
		t.Errorf("units have failed:\n%s", failed)
	}
	identity := func() string {
		return s.ssh("node1", identityScript) + s.kubectl("get", "node", "smoke", "-o", "jsonpath={.metadata.uid}")
	}
	before := identity()

	s.cutPower()
	s = launch(t, image, dir, "--config", config)
	s.awaitNote()
	s.awaitPage()
	imports := s.ssh("node1", "journalctl -b -q -u k3s | grep 'Importing images from' || true")
	if imports != "" {
		t.Errorf("the second boot imported images again:\n%s", imports)
	}
	if after := identity(); after != before {
		t.Errorf("after a power cut the node is\n%s\nwant\n%s", after, before)
	}

	s.shutDown()
	console := readConsole(filepath.Join(dir, "node1", "console.log"), 0)
	if _, busy, found := strings.Cut(console, "Failed unmounting"); found {
		t.Errorf("the shutdown could not unmount%s", busy)
	}
	checkStateIsClean(t, filepath.Join(dir, "node1", "disk.qcow2"))
}

func (c cluster) awaitPage() {
	c.t.Helper()
	const page = "http://hello.default.svc.cluster.local"
	c.await("the addon's page", "Hello from kiln", "exec", "probe", "--", "wget", "-qO-", "-T", "10", page)
}

func (c cluster) certificateNames() []string {
	c.t.Helper()
	server := c.kubectl("config", "view", "-o", "jsonpath={.clusters[0].cluster.server}")
	// kubectl has verified this server; here the certificate is only read.
	conn, err := tls.Dial("tcp", strings.TrimPrefix(server, "https://"), &tls.Config{InsecureSkipVerify: true})
	check(c.t, err)
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0].DNSNames
}

func checkStateIsClean(t *testing.T, disk string) {
	t.Helper()
	raw := filepath.Join(t.TempDir(), "disk.img")
	command(t, "qemu-img", "convert", "-O", "raw", disk, raw)
	check(t, holds("No problems found")(tryCommand("sgdisk", "-v", raw)))
	state := partition(t, raw, 5)
	if header := command(t, "dumpe2fs", "-h", state); strings.Contains(header, "needs_recovery") {
		t.Errorf("the state partition was not unmounted:\n%s", header)
	}
	command(t, "e2fsck", "-fn", state)
	command(t, "fsck.vfat", "-n", partition(t, raw, 2))
}
