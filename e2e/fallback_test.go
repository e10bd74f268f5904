//go:build e2e

package e2e

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"kiln/cluster/vm"
)

// shortDeadline is the least that a config may set.
const shortDeadline = "upgrade: {deadline: 1m}\n"

// wantFallback boots the staged version, which must lead back to the first.
func (n *node) wantFallback(version, reason string) {
	n.t.Helper()
	n.bootTrial()
	last := n.awaitOutcome(version, "1.0.0")
	if last.Result != "fell back" || !regexp.MustCompile(reason).MatchString(last.Reason) {
		n.t.Errorf("%s: got %+v, want a fallback with %q", version, last, reason)
	}
}

// TestBadUpgradesFallBack tries the boot chain alone, with stand-ins for k3s.
func TestBadUpgradesFallBack(t *testing.T) {
	s := newSite(t, "vm-amd64")
	quiet := s.withK3s("quiet", sleeps)
	first := s.publish("1.0.0", quiet, nil)
	s.publish("2.0.0", s.withK3s("failing", exits), nil)
	s.publish("3.0.0", quiet, nil)
	s.program("hung/usr/lib/systemd/systemd", sleeps)
	s.publish("4.0.0", quiet+"files: hung\n", nil)
	s.publish("5.0.0", quiet+"packages: [open-iscsi]\n", nil)
	s.publish("6.0.0", quiet+"kernel: {args: [round=6]}\n", nil)
	n := s.boot(first, siteConfig+shortDeadline, vm.Options{})
	n.waitSSH()

	began := time.Now()
	s.stage(n, "2.0.0")
	span := time.Since(began)
	n.step("a k3s that exits", func(*testing.T) { n.wantFallback("2.0.0", "k3s is failing: out of luck") })
	n.step("power cuts", func(t *testing.T) { n.cutUpgrades(t, span, "5.0.0", "6.0.0") })

	s.stage(n, "3.0.0")
	n.subtest("the boot partition does not fill", func(t *testing.T) {
		raw := filepath.Join(t.TempDir(), "disk.img")
		command(t, "qemu-img", "convert", "--force-share", "-O", "raw", n.Disk, raw)
		listing := command(t, "mdir", "-b", "-i", partition(t, raw, 1), "::EFI/Linux")
		if strings.Count(listing, "\n") != 2 {
			t.Errorf("it holds\n%s", listing)
		}
	})
	n.step("a damaged root", func(*testing.T) {
		n.run("echo damage | sudo dd of=/dev/disk/by-partlabel/kiln-b bs=1M seek=60 conv=notrunc,fsync")
		n.wantFallback("3.0.0", "root.* is damaged")
	})
	n.step("a systemd that hangs", func(*testing.T) {
		s.stage(n, "4.0.0")
		n.wantFallback("4.0.0", "hung or crashed before kiln-node")
	})
	n.subtest("a reset leaves nothing", n.reset)
}

// cutUpgrades cuts the power once in each fifth of the time that an upgrade takes. Each round
// installs an image over the one that the round before has left, whole or not.
func (n *node) cutUpgrades(t *testing.T, span time.Duration, versions ...string) {
	n.run("echo kept | sudo tee /var/note; sync")
	cutPower := func() (booted string) {
		n.Kill()
		n.start(n.Options)
		return n.waitConsole(`kiln: starting edge (\S+) from slot`)[1]
	}
	random := rand.New(rand.NewPCG(6, 4))
	for round := range 5 {
		version := versions[round%len(versions)]
		n.run("sudo systemd-run --quiet kiln-node upgrade --no-reboot " + repository + ":" + version)
		delay := time.Duration((float64(round) + random.Float64()) / 5 * float64(span))
		time.Sleep(delay)
		booted := cutPower()
		t.Logf("killed %s into an upgrade to %s, the node boots %s", delay.Round(time.Second), version, booted)
		if booted != "1.0.0" { // a trial, which the next cut ends
			check(t, holds("1.0.0")(cutPower(), nil))
		}
		n.waitSSH()
		check(t, holds("kept")(n.try("cat /var/note")))
	}
}

func (n *node) reset(t *testing.T) {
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
	n := s.boot(first, siteConfig+shortDeadline, vm.Options{BIOS: uBoot})
	n.waitSSH()
	s.stage(n, "2.0.0")
	n.wantFallback("2.0.0", "k3s is failing: out of luck")
}
