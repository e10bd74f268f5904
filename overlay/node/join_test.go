//go:build linux

package node

import "testing"

// An older image made a server of a node with one of these configs, as it does of one with none.
func TestServerStaysUpWhenItsConfigComesToMeanAJoin(t *testing.T) {
	const base = keyConfig + "hostname: n1\n"
	for join, shown := range map[string]string{
		"k3s-agent: {env: {K3S_URL: 'https://10.0.0.1:6443', K3S_TOKEN: hunter2}}":   "the role (server) is fixed",
		"write_files: [{path: /etc/default/k3s, content: K3S_TOKEN=hunter2}]":        "token is fixed",
		"runcmd: ['curl -sfL https://get.k3s.io | K3S_URL=$(cat /etc/server) sh -']": "computes K3S_URL",
	} {
		n := newNode(t, base).powerOn()
		n.Write(configFile, base+join)
		n.powerOn().expect(shown, "server n1", "server n1")
		n.expect("running")
		n.Expect(keysFile, key+"\n")
	}
}
