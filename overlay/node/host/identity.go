//go:build linux

package host

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/overlay/node/host/sshkeys"
)

const (
	nameFile  = layout.StateDir + "/hostname"
	hostsFile = "/etc/hosts"
	// hostsMark ends the line of /etc/hosts that holds the node's own name.
	hostsMark = "# kiln"
)

var ownHostsLine = regexp.MustCompile(`(?m)^.*` + hostsMark + `$\n?`)

// MakeIdentity makes what must differ between two nodes from one image, where it is missing.
func (h *Host) MakeIdentity() error {
	return errors.Join(sshkeys.MakeHostKeys(h.Root), h.makeInitiatorName())
}

func (h *Host) makeInitiatorName() error {
	path := h.path("/etc/iscsi/initiatorname.iscsi")
	old, _ := os.ReadFile(path) // missing at first
	_, err := os.Stat(h.path("/usr/sbin/iscsid"))
	if installed := err == nil; !installed || bytes.Contains(old, []byte("InitiatorName=")) {
		return nil
	}
	return store.Write(path, []byte("InitiatorName=iqn.2004-10.com.debian:01:"+randomHex(6)+"\n"), 0o600)
}

func randomHex(size int) string {
	b := make([]byte, size)
	_, _ = rand.Read(b) // never fails
	return fmt.Sprintf("%x", b)
}

// RememberedName returns the name that the host last had, or makes one up.
func (h *Host) RememberedName() string {
	text, _ := os.ReadFile(h.path(nameFile)) // missing at first
	if name := strings.TrimSpace(string(text)); name != "" {
		return name
	}
	return "kiln-" + randomHex(4)
}

// SetName names the host, now and for later boots. The name is static, so DHCP cannot replace it.
func (h *Host) SetName(name, fqdn string) error {
	h.lock.Lock()
	defer h.lock.Unlock()
	return errors.Join(
		h.System.SetHostname(name),
		store.Write(h.path(nameFile), []byte(name+"\n"), 0o644),
		store.Write(h.path("/etc/hostname"), []byte(name+"\n"), 0o644),
		h.setHostsLine("127.0.1.1 "+strings.TrimSpace(fqdn+" "+name)+" "+hostsMark+"\n"),
	)
}

// setHostsLine writes only if it must, as a command may be adding a line of its own.
func (h *Host) setHostsLine(line string) error {
	hosts, err := os.ReadFile(h.path(hostsFile))
	if err != nil {
		hosts = []byte("127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n")
	}
	if slices.Contains(slices.Collect(strings.Lines(string(hosts))), line) {
		return nil
	}
	if hosts = ownHostsLine.ReplaceAll(hosts, nil); len(hosts) > 0 && !bytes.HasSuffix(hosts, []byte("\n")) {
		line = "\n" + line
	}
	return h.own(func() error { return store.Write(h.path(hostsFile), append(hosts, line...), 0o644) }, hostsFile)
}
