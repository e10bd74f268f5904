//go:build linux

package node

import (
	"context"
	"crypto/ed25519"
	"errors"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"kiln/overlay/node/peers"
)

const founderConfig = keyConfig + `hostname: s1
peers: [s2, s3]
k3s: {role: server, token: hunter2, config: {cluster-init: true}}
`

// fakePeers answers at the addresses in the map, for SSH with the banner that it holds there.
func fakePeers(t *testing.T) map[string]string {
	open, before := map[string]string{}, dialPeer
	t.Cleanup(func() { dialPeer = before })
	signer, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	if err != nil {
		t.Fatal(err)
	}
	dialPeer = func(_ context.Context, _, address string) (net.Conn, error) {
		banner, isOpen := open[address]
		if !isOpen {
			return nil, errors.New("refused")
		}
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		config := &ssh.ServerConfig{
			BannerCallback:   func(ssh.ConnMetadata) string { return banner },
			PasswordCallback: func(ssh.ConnMetadata, []byte) (*ssh.Permissions, error) { return nil, errors.New("no") },
		}
		config.AddHostKey(signer)
		go func() {
			defer listener.Close()
			if conn, err := listener.Accept(); err == nil {
				_, _, _, _ = ssh.NewServerConn(conn, config) // nobody logs in
			}
		}()
		return net.Dial("tcp", listener.Addr().String())
	}
	return open
}

func TestABlankServerStartsAClusterOnlyAmongBlankPeers(t *testing.T) {
	open := fakePeers(t)
	n := newNode(t, founderConfig).powerOn()
	n.expect("switch on s2 or s3")
	// These may be members whose k3s is still to start.
	open["s2:22"], open["s3:22"] = "", "Authorised users only\n"
	n.apply(false)
	n.expect("switch on s2 or s3")
	open["s3:22"] = peers.Banner
	n.apply(false)
	n.expect("running", "server s1")
	if n.supervisor.Current.Config.Joins() {
		t.Error("it joins")
	}
}

func TestABlankServerJoinsTheClusterThatExists(t *testing.T) {
	open := fakePeers(t)
	open["s2:22"], open["s3:6443"] = peers.Banner, ""
	n := newNode(t, founderConfig).powerOn()
	n.expect("running", "server s1")
	// The power fails before it is a member, and its peers come back slowly.
	delete(open, "s3:6443")
	n.powerOn().expect("running", "server s1")
	if got := n.supervisor.Current.Config.JoinURL(); got != "https://s3:6443" {
		t.Errorf("it joins %q", got)
	}
	if shown := n.shown().String(); strings.Contains(shown, "warning") {
		t.Errorf("it finds fault with its own choice:\n%s", shown)
	}
}

func TestAServerWithDataAsksNobody(t *testing.T) {
	fakePeers(t)
	for _, data := range []string{"etcd/member/wal/0.wal", "state.db"} {
		n := newNode(t, founderConfig)
		n.Write("/var/lib/rancher/k3s/server/db/"+data, "")
		n.powerOn().expect("running", "server s1")
	}
}

func TestAServerSaysThatItIsBlankUntilItHasJoined(t *testing.T) {
	n := newNode(t, keyConfig+"k3s: {role: server, token: hunter2, server_url: 'https://s1:6443'}").powerOn()
	n.Expect(peers.BannerFile, peers.Banner)
	n.edit("/var/lib/rancher/k3s/server/tls/server-ca.crt", "")
	if _, err := os.Stat(n.Root + peers.BannerFile); err == nil {
		t.Error("a member says that it is blank")
	}
	sshd, err := os.ReadFile("../files/etc/ssh/sshd_config.d/50-kiln-peer.conf")
	if err != nil || !strings.Contains(string(sshd), "Match User "+peers.User+"\n\tBanner "+peers.BannerFile+"\n") {
		t.Errorf("sshd does not show the banner: %v", err)
	}
}

// Within a Match block, an appended line would lose its effect, or like Port keep sshd from starting.
func TestCommandsCanAppendToSSHDsConfig(t *testing.T) {
	sshd, err := os.ReadFile("../files/etc/ssh/sshd_config")
	if err != nil || regexp.MustCompile(`(?im)^\s*Match\b`).Match(sshd) {
		t.Errorf("it ends in a Match block: %v", err)
	}
}
