//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"kiln/cluster/vm"
	"kiln/k3s"
	nodereport "kiln/overlay/node/report"
)

const rke2Spec = `rke2: {source: file, path: %q}
components: [canal]
addons: [{name: site, manifests: [site.yaml], mode: enforce}]
`

// The pod is in kube-system, which the profile leaves unrestricted. It ignores SIGTERM, so a shutdown must kill it.
const rke2Addon = `apiVersion: v1
kind: ConfigMap
metadata: {name: site, namespace: kube-system}
data: {greeting: hello}
---
apiVersion: v1
kind: Pod
metadata: {name: probe, namespace: kube-system}
spec:
  terminationGracePeriodSeconds: 1
  containers: [{name: probe, image: "kiln.local/busybox:1", command: [sleep, "86400"]}]
`

// Emulation is too slow for the leases of the controllers, and for probes every few seconds.
const rke2Config = `#cloud-config
hostname: r1
rke2:
  config:
    profile: cis
    etcd-snapshot-retention: 9
    kube-controller-manager-arg: [leader-elect=false]
    kube-scheduler-arg: [leader-elect=false]
    kube-cloud-controller-manager-arg: [leader-elect=false]
    kubelet-arg: [housekeeping-interval=60s]
    egress-selector-mode: disabled
    control-plane-probe-configuration:
      - kube-apiserver-startup-period-seconds=30,kube-apiserver-liveness-period-seconds=600
      - kube-apiserver-readiness-period-seconds=30,kube-apiserver-readiness-timeout-seconds=60
      - kube-scheduler-liveness-period-seconds=600,kube-scheduler-readiness-failure-threshold=10
      - kube-controller-manager-liveness-period-seconds=600,etcd-liveness-period-seconds=600
      - cloud-controller-manager-liveness-period-seconds=600,kube-proxy-liveness-period-seconds=600
  registries: {mirrors: {registry.example: {endpoint: ['http://10.0.2.100']}}}
upgrade: {deadline: 30m}
runcmd:
  - curl -sfL https://get.rke2.io | sh -
  - systemctl enable --now rke2-server.service
`

func TestRKE2(t *testing.T) {
	release := os.Getenv("KILN_TEST_RKE2")
	if release == "" {
		const notice = "RKE2 WAS NOT TESTED: set KILN_TEST_RKE2 to a folder with the files of a release for amd64; " +
			"docs/rke2.md names them"
		fmt.Fprintln(os.Stderr, notice)
		t.Skip(notice)
	}
	release, err := filepath.Abs(release)
	check(t, err)
	if program := os.Getenv("KILN_TEST_K3S"); program != "" {
		_ = os.Symlink(program, kubectlProgram()) // an earlier test may have put one there
	}
	s, spec := newSite(t, "vm-amd64"), fmt.Sprintf(rke2Spec, release)
	image := s.publish("1.0.0", spec, map[string]string{"site.yaml": rke2Addon})
	s.publish("2.0.0", spec, map[string]string{"site.yaml": strings.Replace(rke2Addon, "hello", "welcome", 1)})
	n := s.boot(image, rke2Config, vm.Options{Distribution: k3s.RKE2, MemoryMiB: 4096})
	const (
		edit = "/var/lib/kiln/config.d/edit.yaml"
		// A change to the scheduler leaves the API running, which emulation takes minutes to start.
		editText = "rke2: {config: {kube-scheduler-arg: [%s]}}\n"
	)
	n.waitSSH()
	n.awaitProof()
	c := n.cluster()
	inSystem := func(args ...string) []string { return append([]string{"-n", "kube-system"}, args...) }

	n.step("it is Ready and runs a pod", func(*testing.T) {
		c.waitReady("r1")
		c.await("the pod", "condition met", inSystem("wait", "pod/probe", "--for=condition=Ready", "--timeout=50s")...)
		n.awaitReport("rke2-canal (component): applied")
		n.expectAll(map[string]string{
			"kubectl get nodes -o name":       "node/r1",
			"systemctl is-active rke2-server": "active",
			"ps -o user= -C etcd":             "etcd",
			"sudo ctr images list":            "kiln.pinned=pinned",
		})
	})
	n.subtest("what is omitted is not on the disk, and nothing is unpacked", func(t *testing.T) {
		found := n.run("sudo find /usr/share/kiln /var/lib/rancher/rke2/{data,server/manifests,agent/images} -type f")
		for _, omitted := range []string{"cilium", "coredns", "nginx", "metrics-server", "rke2-runtime-", "bin/kubelet"} {
			if strings.Contains(found, omitted) || !strings.Contains(found, "server/manifests/rke2-canal.yaml") {
				t.Errorf("want canal and no %s among:\n%s", omitted, found)
			}
		}
	})
	n.subtest("a deleted object of an enforced addon returns", func(*testing.T) {
		c.kubectl(inSystem("delete", "configmap", "site")...)
		c.await("the ConfigMap", "hello", inSystem("get", "configmap", "site", "-o", "jsonpath={.data}")...)
	})
	n.step("an edit applies live, and status names Rancher's override", func(*testing.T) {
		n.write(k3s.RKE2.DropinDir()+"/50-rancher.yaml", "{\n  \"etcd-snapshot-retention\": 5\n}\n")
		n.write(edit, fmt.Sprintf(editText, "v=1"))
		c.await("the scheduler's new argument", "--v=1", inSystem("get", "pod", "kube-scheduler-r1", "-o", "yaml")...)
		n.awaitProof()
		n.expect("sudo kiln-node status", "50-rancher.yaml:2: this overrides etcd-snapshot-retention of ", "user-data:6; ")
	})
	n.step("an edit that a static pod ends on is rolled back", func(*testing.T) {
		n.write(edit, fmt.Sprintf(editText, "v=1, no-such-flag=1"))
		n.awaitReport("rolled back to the last good config")
		n.expect("sudo cat "+statusFile, "kube-scheduler keeps ending: unknown flag: --no-such-flag")
		n.write(edit, fmt.Sprintf(editText, "v=1"))
		n.awaitProof()
	})
	n.subtest("a backup brings a secret back", func(t *testing.T) {
		key, err := age.GenerateX25519Identity()
		check(t, err)
		n.write("/root/key", key.String())
		c.kubectl("create", "secret", "generic", "note", "--from-literal=a=kept")
		n.run("sudo kiln-node backup -o /root/backup -r " + key.Recipient().String())
		c.kubectl("delete", "secret", "note")
		out, err := n.exec("sudo kiln-node restore --yes -i /root/key /root/backup 2>&1", nil, readyTimeout)
		if t.Log(out); err != nil {
			t.Fatal(err)
		}
		check(t, holds("a2VwdA==")(n.try("kubectl get secret note -o 'jsonpath={.data.a}'")))
	})
	n.step("an upgrade, whose trial takes no write", func(t *testing.T) {
		const write = "sudo kubectl --kubeconfig /var/copy.yaml create configmap "
		n.run("sudo cp " + k3s.RKE2.Kubeconfig() + " /var/copy.yaml && " + write + "before")
		s.stage(n, "2.0.0")
		// Only a change of version runs on a scratch copy, and there is one release at hand.
		n.run(`sudo sed -i -E 's/("from":\{[^}]*"k3s":"[^"]*)/\10/' /var/lib/kiln/upgrade.json`)
		n.reboot("sudo reboot")
		n.waitSSH()
		n.await("the trial's API", readyTimeout, func() error { return holds("127.0.0.1:6443")(n.try("ss -Hltn")) })
		n.expect("! "+write+"during 2>&1", "refused")
		n.expect("! sudo systemd-run -qP "+write+"during 2>&1", "refused")
		if last := n.awaitOutcome("2.0.0", "2.0.0"); last.Result != "good" {
			t.Fatalf("the trial's outcome is %+v", last)
		}
		c.await("the new addon", "welcome", inSystem("get", "configmap", "site", "-o", "jsonpath={.data}")...)
		c.kubectl("get", "configmap", "before")
		n.run(write + "after")
	})
	n.powerOff()
	if _, busy, found := strings.Cut(n.console(), "Failed unmounting"); found {
		t.Errorf("the shutdown could not unmount%s", busy)
	}
}

// awaitProof waits until the config as it is written has proved itself. RKE2 starts three times slower than k3s.
func (n *node) awaitProof() {
	n.t.Helper()
	n.awaitFile("the config has proved itself", statusFile, 3*readyTimeout, func(text string, err error) error {
		var r nodereport.Report
		if err = errors.Join(err, json.Unmarshal([]byte(text), &r)); err == nil && (!r.K3s.Proven || !r.K3s.AsConfigured) {
			return errors.New(r.String())
		}
		return err
	})
}
