//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
)

const (
	lockoutAgent = "hostname: ag1\nk3s: {role: agent, server_url: 'https://127.0.0.1:16443', token: %s}\n"
	networkFile  = "/var/lib/kiln/config.d/net.yaml"
	wrongNetwork = "network: {ethernets: {eth0: {addresses: [10.0.3.15/24], gateway4: 10.0.3.2}}}\n"
	rightNetwork = "network: {ethernets: {eth0: {addresses: [10.0.2.15/24], gateway4: 10.0.2.2}}}\n"
	wentBack     = "went back to the last good network config"
)

// The node is an agent with no server, so that k3s takes little of the machine.
func TestOwnerGetsBackIn(t *testing.T) {
	n := boot(t, machine{
		Image: quickstart(t, "vm-amd64"),
		Files: map[string]string{"user-data": fmt.Sprintf(lockoutAgent, "wrong-tokn")},
	})
	n.waitSSH()
	n.awaitBanner("agent, starting: failed to get CA certs")

	n.write("/var/lib/kiln/config.d/token.yaml", "k3s: {token: right-token}\n")
	n.awaitEvent("sudo cat /run/kiln/k3s/config.yaml", "right-token")
	n.expect("sudo kiln-node explain --running --key token", "/var/lib/kiln/config.d/token.yaml:1")

	// With no gateway on offer, the owner is the only peer that this change loses for sure.
	n.write(networkFile, wrongNetwork)
	n.awaitReturn()
	n.awaitBanner("try it again with kiln-node apply")
	n.expect("sudo cat /boot/config/last-boot.txt", wentBack)

	// A sound change passes.
	n.write(networkFile, rightNetwork)
	n.awaitEvent("cat /run/kiln/status.json", "on trial")
	n.await("the end of the trial", 2*time.Minute, func() error {
		out, err := n.try("sleep 3; cat /run/kiln/status.json")
		if strings.Contains(out, "network c") {
			return errors.New(out)
		}
		return err
	})
	n.expect("ip route", "default via 10.0.2.2")

	// A change that is first seen at boot goes back too, to that last good one.
	n.run("sudo systemctl stop kiln-node")
	n.write(networkFile, wrongNetwork)
	n.powerOff()
	n.start(n.Options)
	n.awaitReturn()
	n.expect("ip route", "default via 10.0.2.2")

	// A deliberate move stays, though it loses the gateway.
	n.write(networkFile, "network: {ethernets: {eth0: {addresses: [10.0.2.15/24], gateway4: 10.0.2.99}}}\n")
	n.run("sudo kiln-node apply --keep-network")
	n.awaitEvent("ip route", "default via 10.0.2.99")
	if status := n.run("kiln-node status"); strings.Contains(status, "network c") {
		t.Errorf("the move is not settled:\n%s", status)
	}
}

// awaitReturn follows a network change that cuts the node off, until the owner is back in.
func (n *node) awaitReturn() {
	n.t.Helper()
	n.waitConsole("the network change is on trial")
	began := time.Now()
	if n.shell != nil {
		_ = n.shell.Close()
		n.shell = nil
	}
	n.waitConsole(wentBack)
	if took := time.Since(began); took > 2*time.Minute {
		n.t.Errorf("the node went back after %v", took)
	}
	n.waitSSH()
	n.expect("kiln-node status", wentBack)
}
