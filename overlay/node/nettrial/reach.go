package nettrial

import (
	"context"
	"encoding/json"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// Peer is somebody whom the node can lose. It is a role and not an address, as a sound change may
// bring another gateway.
type Peer string

// The peers.
const (
	Gateway  Peer = "gateway"
	Gateway6 Peer = "IPv6 gateway"
	Server   Peer = "server"
	// Owner is any of the last machines from which somebody logged in by SSH.
	Owner Peer = "owner"
)

// Level says how well a peer is reached.
type Level int

// The levels. Many firewalls drop pings, and none can drop ARP. But ARP also works from a wrong address.
const (
	OnLink Level = iota + 1
	Answers
)

// Reach holds the peers that are reached.
type Reach map[Peer]Level

// less returns the part of r that other falls short of.
func (r Reach) less(other Reach) Reach {
	rest := maps.Clone(r)
	maps.DeleteFunc(rest, func(peer Peer, level Level) bool { return other[peer] >= level })
	return rest
}

func (r Reach) String() string {
	var names []string
	for _, peer := range slices.Sorted(maps.Keys(r)) {
		names = append(names, "its "+string(peer))
	}
	return strings.Join(names, " and ")
}

const (
	probeTimeout = 15 * time.Second
	maxOwners    = 3
)

// Probe finds out whom this machine reaches. servers are URLs of k3s servers, of which any will do.
func Probe(ctx context.Context, servers []string) Reach {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	reach := Reach{}
	var lock sync.Mutex
	var group sync.WaitGroup
	note := func(peer Peer, level Level) {
		lock.Lock()
		defer lock.Unlock()
		if level > reach[peer] {
			reach[peer] = level
		}
	}
	knockOn := func(peer Peer, addresses []netip.Addr) {
		for _, address := range addresses {
			group.Go(func() { note(peer, knock(ctx, address)) })
		}
	}
	for _, server := range servers {
		group.Go(func() { note(Server, connect(ctx, server)) })
	}
	knockOn(Gateway, gateways(output(ctx, "ip", "-json", "-4", "route", "show", "default")))
	knockOn(Gateway6, gateways(output(ctx, "ip", "-json", "-6", "route", "show", "default")))
	knockOn(Owner, owners(output(ctx, "journalctl", "--output=cat", "--lines=200", "--identifier=sshd-session", "_UID=0")))
	group.Wait()
	return reach
}

// output returns what a program prints. A failure reads as nothing found.
func output(ctx context.Context, name string, args ...string) []byte {
	text, _ := exec.CommandContext(ctx, name, args...).Output()
	return text
}

// route is a route as ip prints it, or one of its next hops.
type route struct {
	Gateway, Dev string
	// Via is a gateway of the other family.
	Via      struct{ Host string }
	Nexthops []route
}

func gateways(table []byte) (found []netip.Addr) {
	var routes []route
	if json.Unmarshal(table, &routes) != nil {
		return nil
	}
	for _, r := range routes {
		for _, hop := range append(r.Nexthops, r) {
			address, err := netip.ParseAddr(hop.Gateway + hop.Via.Host)
			if address.IsLinkLocalUnicast() {
				address = address.WithZone(hop.Dev)
			}
			if err == nil {
				found = append(found, address)
			}
		}
	}
	return found
}

var login = regexp.MustCompile(`(?m)^Accepted \S+ for \S+ from (\S+) port `)

// owners reads sshd's log, which unlike its sockets also tells of a copy that has just ended, and
// leaves out those who were not let in.
func owners(log []byte) (found []netip.Addr) {
	for _, match := range slices.Backward(login.FindAllSubmatch(log, -1)) {
		address, err := netip.ParseAddr(string(match[1]))
		if err == nil && !address.IsLoopback() && !slices.Contains(found, address) && len(found) < maxOwners {
			found = append(found, address)
		}
	}
	return found
}

func knock(ctx context.Context, address netip.Addr) Level {
	ping := func() bool { return exec.CommandContext(ctx, "ping", "-nc1", "-w2", address.String()).Run() == nil }
	if ping() {
		return Answers
	}
	// The entry may date from before the change.
	neighbour := address.WithZone("").String()
	output(ctx, "ip", "neighbour", "flush", "to", neighbour)
	switch {
	case ping():
		return Answers
	case len(output(ctx, "ip", "neighbour", "show", "to", neighbour, "nud", "reachable")) > 0:
		return OnLink
	}
	return 0
}

func connect(ctx context.Context, server string) Level {
	u, err := url.Parse(server)
	if err != nil || u.Host == "" {
		return 0
	}
	if u.Port() == "" {
		u.Host += ":443"
	}
	conn, err := (&net.Dialer{Timeout: 4 * time.Second}).DialContext(ctx, "tcp", u.Host)
	if err != nil {
		return 0
	}
	defer conn.Close()
	return Answers
}
