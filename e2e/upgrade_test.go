//go:build e2e

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"kiln/cluster/vm"
)

const addonPod = `apiVersion: v1
kind: Pod
metadata: {name: %s, namespace: default}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - {name: main, image: "kiln.local/busybox:1", command: [sh, -c, "echo %s; exec sleep 86400"]}
`

func realSpec(components, addon string) string {
	return fmt.Sprintf("k3s: {source: build}\ncomponents: [%s]\naddons: [{name: %s, manifests: [%[2]s.yaml]}]\n", components, addon)
}

func podAddon(name, words string) map[string]string {
	return map[string]string{name + ".yaml": fmt.Sprintf(addonPod, name, words)}
}

func TestUpgradeAndRollBack(t *testing.T) {
	s := newSite(t, "vm-amd64")
	first := s.publish("1.0.0", realSpec("coredns, local-storage", "first"), podAddon("first", "one"))
	compressed, err := os.Stat(s.publish("2.0.0", realSpec("coredns", "second"), podAddon("second", "two"), "raw.zst") + ".zst")
	check(t, err)
	s.publish("1.0.1", realSpec("coredns, local-storage", "first"), podAddon("first", strings.Repeat("longer ", 1000)))

	n := s.boot(first, siteConfig+"hostname: edge\nk3os: {token: not-for-the-bundle}\n", vm.Options{})
	c := n.cluster()
	c.waitReady("edge")
	c.apply(probePod)
	c.await("a file in a volume", "", "exec", "probe", "--", "sh", "-c", "echo kept > /data/note && sync")
	identity := func() string {
		return n.run(identityScript) + c.kubectl("get", "node/edge", "pod/probe", "-o", "jsonpath={..metadata.uid}")
	}
	before := identity()
	wantCluster := func(version, objects string) {
		t.Helper()
		n.await("the cluster holds "+objects, readyTimeout, func() error {
			out, err := c.try("get", "storageclass/local-path", "pod/first", "pod/second", "--ignore-not-found", "-o", "jsonpath={..metadata.name}")
			if err == nil && out != objects {
				return fmt.Errorf("it holds %q", out)
			}
			return err
		})
		c.await("the version's label", version, "get", "node", "edge", "-o", "jsonpath={.metadata.labels.kiln/version}")
		c.await("the volume's file", "kept", "exec", "probe", "--", "cat", "/data/note")
		if after := identity(); after != before {
			t.Errorf("on %s the node is\n%s\nwant\n%s", version, after, before)
		}
	}

	if moved := s.stage(n, "2.0.0"); moved*20 > compressed.Size() {
		t.Errorf("the upgrade moved %d bytes, over 5%% of the compressed image's %d", moved, compressed.Size())
	}
	t.Logf("the compressed image has %d bytes", compressed.Size())
	n.reboot("sudo reboot")
	n.awaitOutcome("2.0.0", "2.0.0")
	wantCluster("2.0.0", "second")
	c.await("the new addon", "two", "logs", "second")

	n.reboot("sudo kiln-node rollback")
	n.awaitOutcome("1.0.0", "1.0.0")
	wantCluster("1.0.0", "local-path first")

	if moved := s.stage(n, "1.0.1"); moved > 2<<20 {
		t.Errorf("a change of one manifest moved %d bytes", moved)
	}
	bundle := n.run("sudo kiln-node bundle /tmp/b.tar.gz >/dev/null && tar -xzOf /tmp/b.tar.gz")
	if strings.Contains(bundle, "not-for-the-bundle") || !strings.Contains(bundle, "has passed its trial") {
		t.Error("the bundle has the token, or lacks the journal")
	}
}

const shortDeadline = "upgrade: {deadline: 2m}\n"

func (s *site) wantFallback(n *node, version, reason string) {
	s.t.Helper()
	n.reboot("sudo reboot")
	if last := n.awaitOutcome(version, "1.0.0"); last.Result != "fell back" || !regexp.MustCompile(reason).MatchString(last.Reason) {
		s.t.Errorf("%s: got %+v, want a fallback with %q", version, last, reason)
	}
}

func TestBadImagesFallBack(t *testing.T) {
	s := newSite(t, "vm-amd64")
	quiet := s.withK3s("quiet", sleeps)
	first := s.publish("1.0.0", quiet, nil)
	s.publish("2.0.0", s.withK3s("failing", exits), nil)
	s.publish("3.0.0", quiet, nil)
	s.program("hung/usr/lib/systemd/systemd", sleeps)
	s.publish("4.0.0", quiet+"files: hung\n", nil)
	n := s.boot(first, siteConfig+shortDeadline, vm.Options{})
	n.waitSSH()

	s.stage(n, "2.0.0")
	s.wantFallback(n, "2.0.0", "k3s is failing: out of luck")
	s.stage(n, "3.0.0")
	n.run("echo damage | sudo dd of=/dev/disk/by-partlabel/kiln-b bs=1M seek=60 conv=notrunc,fsync")
	s.wantFallback(n, "3.0.0", "root.* is damaged")
	s.stage(n, "4.0.0")
	s.wantFallback(n, "4.0.0", "hung or crashed before kiln-node")

	secret := fmt.Sprintf("secret-%x", rand.Uint64())
	n.write("/var/note", secret)
	id := n.run("sync; cat /etc/machine-id")
	check(t, holds("nothing was written")(n.try("echo n | sudo kiln-node reset 2>&1 || true")))
	n.reboot("sudo kiln-node reset --yes")
	n.waitSSH()
	if now := n.run("test ! -e /var/note && sudo test ! -e /boot/config/reset && cat /etc/machine-id"); now == id {
		t.Error("the node has kept its identity through a reset")
	}
	n.powerOff()
	readable := filepath.Join(t.TempDir(), "readable.qcow2")
	command(t, "qemu-img", "convert", "-O", "qcow2", n.Disk, readable)
	if count, _ := tryCommand("grep", "-acF", secret, readable); count != "0\n" {
		t.Errorf("after a reset, a search of the disk for a file's text counts %q", count)
	}
}

func TestFallBackThroughUBoot(t *testing.T) {
	s := newSite(t, "vm-arm64")
	first := s.publish("1.0.0", s.withK3s("quiet", sleeps), nil)
	s.publish("2.0.0", s.withK3s("failing", exits), nil)
	n := s.boot(first, siteConfig+shortDeadline, vm.Options{BIOS: "/usr/lib/u-boot/qemu_arm64/u-boot.bin"})
	n.waitSSH()
	s.stage(n, "2.0.0")
	s.wantFallback(n, "2.0.0", "k3s is failing: out of luck")
}

// Each round installs an image over the one that the round before has left, whole or not.
func TestKilledDuringUpgrades(t *testing.T) {
	s := newSite(t, "vm-amd64")
	quiet := s.withK3s("quiet", sleeps)
	n := s.boot(s.publish("1.0.0", quiet, nil), siteConfig, vm.Options{})
	s.publish("2.0.0", quiet+"packages: [open-iscsi]\n", nil)
	s.publish("3.0.0", quiet+"kernel: {args: [round=3]}\n", nil)
	n.waitSSH()
	n.run("echo kept | sudo tee /var/note; sync")
	began := time.Now()
	s.stage(n, "3.0.0")
	span, random := time.Since(began), rand.New(rand.NewPCG(6, 4))
	for round := range 5 {
		version := []string{"2.0.0", "3.0.0"}[round%2]
		n.run("sudo systemd-run --quiet kiln-node upgrade --no-reboot " + repository + ":" + version)
		// One moment lies in each fifth of the time that an upgrade takes.
		delay := time.Duration((float64(round) + random.Float64()) / 5 * float64(span))
		time.Sleep(delay)
		n.Kill()
		n.start(n.Options)
		started := func() string { return n.waitConsole(`kiln: starting edge (\S+) from slot`)[1] }
		booted := started()
		t.Logf("killed %s into an upgrade to %s, the node boots %s", delay.Round(time.Second), version, booted)
		if booted != "1.0.0" { // a trial, which the next cut ends
			n.Kill()
			n.start(n.Options)
			check(t, holds("1.0.0")(started(), nil))
		}
		n.waitSSH()
		check(t, holds("kept")(n.try("cat /var/note")))
	}
	s.stage(n, "2.0.0")
	n.powerOff()
	raw := filepath.Join(t.TempDir(), "disk.img")
	command(t, "qemu-img", "convert", "-O", "raw", n.Disk, raw)
	if listing := command(t, "mdir", "-b", "-i", partition(t, raw, 1), "::EFI/Linux"); strings.Count(listing, "\n") != 2 {
		t.Errorf("the boot partition holds\n%s", listing)
	}
}
