//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"kiln/cluster/vm"
)

// TestNodesWithNoConfig boots one image twice, given nothing but an SSH key. The first disk is the
// qcow2 file as it was built. The second has a changed byte in a program that no boot runs.
func TestNodesWithNoConfig(t *testing.T) {
	dir := t.TempDir()
	kiln(t, "build", "-f", "../examples/quickstart/kiln.yaml", "--format", "raw,qcow2", "-o", dir)
	image, qcow2 := filepath.Join(dir, "quickstart-vm-amd64.img"), filepath.Join(dir, "quickstart-vm-amd64.qcow2")
	check(t, holds("No errors")(tryCommand("qemu-img", "check", qcow2)))
	check(t, holds("identical")(tryCommand("qemu-img", "compare", image, qcow2)))
	var info struct{ Date time.Time }
	check(t, json.Unmarshal([]byte(kiln(t, "inspect", "--json", image)), &info))

	first := boot(t, machine{Options: vm.Options{Disk: qcow2, Args: []string{"-rtc", "base=1970-01-01T00:00:00"}}})
	first.waitSSH()
	if now, err := strconv.ParseInt(first.run("date +%s"), 10, 64); err != nil || now < info.Date.Unix() {
		t.Errorf("the clock is at %d (%v), before the image's date, %s", now, err, info.Date)
	}
	first.expect("sudo mount -o remount,rw /; ! sudo touch /usr/written 2>&1", "Read-only file system")
	first.expect("sudo sshd -T && echo end",
		"permitrootlogin no\n", "passwordauthentication no\n", "kbdinteractiveauthentication no\n")
	if hashes := first.run(`sudo awk -F: '$2 !~ /^[!*]/' /etc/shadow`); hashes != "" {
		t.Errorf("these logins have a password, or need none: %s", hashes)
	}
	identity := strings.Split(first.run(identityScript), "\n")
	first.cluster().waitReady(identity[0])
	first.waitConsole(`(?s)` + identity[0] + `.*10\.0\.2\.15`)
	first.Kill()

	const program = "/usr/bin/curl"
	second := boot(t, machine{Image: damage(t, image, program)})
	second.waitSSH()
	for i, line := range strings.Split(second.run(identityScript), "\n") {
		if line == identity[i] {
			t.Errorf("two nodes share %q", line)
		}
	}
	second.expect("! cat "+program+" 2>&1 >/dev/null", "Input/output error")
	second.expect("sudo dmesg | grep verity", "is corrupted")
}

// damage returns a copy of an image with one byte changed in a file of its root.
func damage(t *testing.T, image, file string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(extractRoot(t, image), file))
	check(t, err)
	disk, err := os.ReadFile(image)
	check(t, err)
	at := bytes.Index(disk, content[:4096])
	if at < 0 {
		t.Fatalf("the image does not hold %s", file)
	}
	disk[at+100] ^= 1
	damaged := filepath.Join(t.TempDir(), "damaged.img")
	check(t, os.WriteFile(damaged, disk, 0o644))
	return damaged
}
