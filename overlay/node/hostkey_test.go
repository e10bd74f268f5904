//go:build linux

package node

import (
	"slices"
	"testing"

	"kiln/overlay/node/host/sshkeys"
)

// A config that comes from a URL is read only after sshd has started on the node's own key.
func TestAConfigsHostKeyReachesSSHAndStays(t *testing.T) {
	const hostKey = sshkeys.HostKeyDir + "/ssh_host_ed25519_key"
	n := newNode(t, keyConfig)
	n.Write(hostKey, "its own")
	n.powerOn().Ran = nil
	n.edit(configFile, keyConfig+"write_files: [{path: "+hostKey+", content: given, permissions: '0600'}]")
	if !slices.Contains(n.Ran, "systemctl --no-block try-reload-or-restart ssh.service") {
		t.Errorf("sshd is not told among %q", n.Ran)
	}
	n.powerOn().Expect(hostKey, "given")
}
