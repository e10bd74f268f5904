//go:build e2e

package e2e

import (
	"crypto/rand"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"kiln/cluster/vm"
	"kiln/image/disk/efisign"
	"kiln/image/spec"
	"kiln/internal/efivar"
	"kiln/internal/layout"
	"kiln/internal/secureboot"
)

const (
	sealed = "encrypted, sealed to the TPM and Secure Boot"
	// stateLine is the first that the init says of the state, whatever becomes of it.
	stateLine = `(?:kiln: the state is|The state is locked.*\n|cannot boot:)[^\n]*\n`
)

// publishSigned is publish for an image with Secure Boot.
func (s *site) publishSigned(version, rest string) string {
	s.t.Helper()
	text := strings.Replace(fmt.Sprintf(siteSpec, version, s.board, s.registry.URL), ".pub]", ".pub], secureBoot: {}", 1)
	writeFiles(s.t, s.dir, map[string]string{"kiln.yaml": text + rest})
	out := filepath.Join(s.dir, version)
	kiln(s.t, "build", "-f", s.spec(), "-o", out)
	kiln(s.t, "push", "-f", s.spec(), "-o", out, repository)
	return filepath.Join(out, "edge-"+s.board+".img")
}

// awaitState follows a boot as far as the state, and wants the console to say the given words of it.
func (n *node) awaitState(want string) {
	n.t.Helper()
	check(n.t, holds(want)(n.waitConsole(stateLine)[0], nil))
}

// updateDBX revokes a certificate that nothing uses, as a vendor's update would, which changes PCR 7.
func (s *site) updateDBX(n *node) {
	n.t.Helper()
	loaded, err := spec.Load(s.spec())
	check(n.t, err)
	keys, err := loaded.Signing.SecureBoot.Keys()
	check(n.t, err)
	revoked, err := secureboot.Generate("revoked")
	check(n.t, err)
	dbx := efivar.Variable{Name: "dbx", GUID: secureboot.DB.GUID}
	write, err := efisign.Variable(dbx, secureboot.List(revoked.Cert.Raw), time.Now(), keys[0])
	check(n.t, err)
	n.write("/run/dbx", string([]byte{secureboot.Attributes, 0, 0, 0})+string(write))
	n.run("sudo dd status=none bs=64K if=/run/dbx of=/sys/firmware/efi/efivars/" + dbx.File())
}

func (n *node) pcr(number int) string {
	n.t.Helper()
	return n.run(fmt.Sprint("cat /sys/class/tpm/tpm0/pcr-sha256/", number))
}

// TestEncryptedNode takes real k3s from firmware in setup mode through an upgrade and a rollback.
func TestEncryptedNode(t *testing.T) {
	const k3s = "k3s: {source: build}\ncomponents: []\n"
	s := newSite(t, "vm-amd64")
	first := s.publishSigned("1.0.0", k3s)
	s.publishSigned("2.0.0", k3s)
	token, secret := "token"+strings.ToLower(rand.Text()), "secret"+rand.Text()
	command(t, "mcopy", "-o", "-i", fmt.Sprint(first, "@@", layout.ConfigStart),
		tempFile(t, "config.yaml", "#cloud-config\nhostname: edge\nk3os: {token: "+token+"}\n"), "::config.yaml")

	n := s.boot(first, siteConfig, vm.Options{Secure: true})
	n.awaitState(sealed)
	n.waitSSH()
	n.awaitReport("Health     Ready")
	n.subtest("setup mode to Ready", func(*testing.T) {
		n.checkSecureBoot()
		n.expect("kiln-node status", "State      "+sealed)
		n.waitConsole("State +" + sealed)
	})
	n.expect("kubectl create secret generic planted --from-literal=word="+secret, "created")
	// So the search of the disk would find both, were it not encrypted.
	n.expect(fmt.Sprintf("sudo grep -rlF -e %s -e %s /var/lib/rancher/k3s/server/", secret, token), "state.db", "/token")

	n.step("an upgrade", func(t *testing.T) {
		s.stage(n, "2.0.0")
		n.reboot("sudo reboot")
		n.awaitState(sealed)
		if last := n.awaitOutcome("2.0.0", "2.0.0"); last.Result != "good" {
			t.Errorf("the trial ends with %+v", last)
		}
		n.expect("kubectl get secret planted -o go-template='{{.data.word | base64decode}}'", secret)
	})
	n.step("a rollback", func(*testing.T) {
		n.reboot("sudo kiln-node rollback")
		n.awaitState(sealed)
		n.waitConsole("kiln: starting edge 1.0.0")
		n.waitSSH()
		n.expect("sudo grep -rlF "+secret+" /var/lib/rancher/k3s/server/db", "state.db")
	})
	// The power is cut during this trial. The image that it falls back to has itself only ever booted on trial, so
	// after a dbx update it depends on a seal that was made ahead, and kept.
	s.updateDBX(n)
	n.run("sync")
	n.Kill()
	n.subtest("the disk shows no secret", func(t *testing.T) {
		readable := filepath.Join(t.TempDir(), "readable.qcow2")
		command(t, "qemu-img", "convert", "-O", "qcow2", n.Disk, readable)
		const header = `{"type":"kiln"`
		found := command(t, "env", "LC_ALL=C", "grep", "-aoF", "-e", token, "-e", secret, "-e", header, readable)
		if strings.TrimSpace(strings.ReplaceAll(found, header, "")) != "" {
			t.Errorf("a search of the disk finds\n%s", found)
		}
	})
	n.subtest("a dbx update during a trial", func(*testing.T) {
		n.start(n.Options)
		n.awaitState(sealed)
		n.waitConsole("kiln: starting edge 2.0.0")
	})
}
