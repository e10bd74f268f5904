//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

const (
	agentConfig  = "hostname: ag1\nk3s: {role: agent, server_url: 'https://127.0.0.1:16443', token: wrong-tokn}\n"
	networkFile  = "/var/lib/kiln/config.d/net.yaml"
	wrongNetwork = "network: {ethernets: {eth0: {addresses: [10.0.3.15/24], gateway4: 10.0.3.2}}}\n"
	rightNetwork = "network: {ethernets: {eth0: {addresses: [10.0.2.15/24], gateway4: 10.0.2.2}}}\n"
	wentBack     = "went back to the last good network config"
)

func (n *node) correctToken(*testing.T) {
	n.awaitReport("agent, starting: failed to get CA certs")
	n.write("/var/lib/kiln/config.d/token.yaml", "k3s: {token: right-token}\n")
	n.awaitEvent("sudo grep -rh token: /run/kiln/k3s/config.yaml.d", "right-token")
	n.expect("sudo kiln-node explain --running --key token", "/var/lib/kiln/config.d/token.yaml:1")
}

func (n *node) changeNetwork(*testing.T) {
	// With no gateway on offer, the owner is the only peer that this change loses for sure.
	n.write(networkFile, wrongNetwork)
	n.awaitReturn()
	n.awaitReport("try it again with kiln-node apply")
	n.expect("sudo cat /boot/config/last-boot.txt", wentBack)

	n.write(networkFile, rightNetwork)
	n.awaitFile("the trial", statusFile, time.Minute, holds("on trial"))
	n.awaitFile("the end of the trial", statusFile, 2*time.Minute, func(status string, err error) error {
		if status == "" || strings.Contains(status, "network c") {
			return fmt.Errorf("the status is %q", status)
		}
		return err
	})
	n.expect("ip route", "default via 10.0.2.2")
}

// The change goes back to the last good one, which changeNetwork has made.
func (n *node) bootWithWrongNetwork(*testing.T) {
	n.run("sudo systemctl stop kiln-node")
	n.write(networkFile, wrongNetwork)
	n.powerOff()
	n.start(n.Options)
	n.awaitReturn()
	n.expect("ip route", "default via 10.0.2.2")
}

// The move stays, though it loses the gateway.
func (n *node) moveNetwork(t *testing.T) {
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
	n.logOut()
	n.waitConsole(wentBack)
	if took := time.Since(began); took > 2*time.Minute {
		n.t.Errorf("the node went back after %v", took)
	}
	n.waitSSH()
	n.expect("kiln-node status", wentBack)
}
