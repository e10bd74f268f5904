package config

import (
	"regexp"

	"kiln/overlay/config/value"
)

// maxPeers is far above the size of any etcd.
const maxPeers = 64

var peerForm = regexp.MustCompile(`^(\w[\w.-]*|[[:xdigit:]]*:[[:xdigit:]]*:[[:xdigit:]:.]*)$`)

func (t *translator) readPeers(v value.Value) {
	host := func(v value.Value) string { return v.Match(peerForm, "a server's name or address, with no port") }
	if t.Plan.Peers = value.Distinct(t.Plan.Peers, value.Each(v.Words(), host)); len(t.Plan.Peers) > maxPeers {
		v.Errorf("lists more than the limit of %d servers", maxPeers)
	}
}
