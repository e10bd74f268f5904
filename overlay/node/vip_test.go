//go:build linux

package node

import (
	"testing"

	"kiln/overlay/node/nettrial"
	"kiln/overlay/node/vip"
)

// followVIP has the node hold whatever it asks for, and returns where that is noted.
func (n *node) followVIP(fault string) *vip.Settings {
	wanted := new(vip.Settings)
	n.wantVIP = func(s vip.Settings) vip.Status {
		*wanted = s
		return vip.Status{Holder: s.Node, Held: s.Address.IsValid(), Fault: fault}
	}
	n.apply(false)
	return wanted
}

func TestWhoCompetesForTheVIP(t *testing.T) {
	const join = "server_url: 'https://10.0.0.9:6443', token: hunter2"
	for keys, want := range map[string]string{
		"role: server":                 "alone",
		"config: {cluster-init: true}": "lease",
		"role: server, " + join:        "lease",
		"role: agent, " + join:         "no",
		"role: agent":                  "no", // k3s waits
		"role: server, token: hunter2, args: [--cluster-init, --disable-apiserver]": "no",
	} {
		n := newNode(t, "hostname: n1\nvip: 10.0.0.9\nk3s: {"+keys+"}").powerOn()
		s, got := n.followVIP(""), "no"
		if s.Address.IsValid() {
			got = map[bool]string{true: "alone", false: "lease"}[s.Alone]
		}
		if shown := n.shown().VIP; got != want || (shown != nil) != (want != "no") {
			t.Errorf("%s: %s with %+v, want %s", keys, got, shown, want)
		}
	}
}

func TestVIPFollowsTheConfigThatK3sRunsOn(t *testing.T) {
	const base = "hostname: n1\nk3s: {config: {tls-san: 10.0.0.9}}\n"
	n := newNode(t, base+"vip: 10.0.0.9").powerOn()
	n.followVIP("another machine answers")
	n.expect("10.0.0.9, held by this node", "server n1 10.0.0.9")
	n.expect("another machine answers")

	n.Write(n.supervisor.Current.Config.EtcdMemberDir()+"/wal", "")
	n.edit(configFile, "hostname: n2\nvip: 10.0.0.8") // the name is fixed, so k3s stays as it is
	wanted := n.powerOn().followVIP("")
	if wanted.Address.String() != "10.0.0.9" || wanted.Alone {
		t.Errorf("after a refused edit and a reboot, a member of etcd wants %+v", wanted)
	}

	n.edit(configFile, base)
	if wanted.Address.IsValid() || n.shown().VIP != nil {
		t.Errorf("with the key removed, the node wants %+v and shows %+v", wanted, n.shown().VIP)
	}
}

func TestOwnVIPIsNoNetwork(t *testing.T) {
	n := newNode(t, "hostname: n1\nvip: 10.0.0.9").powerOn()
	peers := func(all ...nettrial.Peer) string {
		reach := nettrial.Reach{}
		for _, peer := range all {
			reach[peer] = nettrial.Answers
		}
		return n.lessOwnVIP(reach).String()
	}
	if got := peers(nettrial.Server); got != "its server" {
		t.Errorf("a node that does not hold the address reaches %q", got)
	}
	n.followVIP("")
	alone, linked := peers(nettrial.Server), peers(nettrial.Server, nettrial.Gateway)
	if alone != "" || linked != "its gateway and its server" {
		t.Errorf("the holder reaches %q in an outage, and %q otherwise", alone, linked)
	}
}
