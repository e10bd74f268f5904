// Package peers lets a server that could start a cluster find out whether its peers have one already.
//
// Silence proves nothing: a server may be off, or its k3s may be starting. So a server that has no cluster says so,
// in the banner that its sshd shows to User before any login.
package peers

import (
	"context"
	"net"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"kiln/internal/layout"
)

// The image's 50-kiln-peer.conf names User and BannerFile too. Releases of kiln must agree on Banner.
const (
	User       = "kiln-peer"
	BannerFile = layout.RunDir + "/peer-banner"
	Banner     = "This server has no cluster yet.\n"
)

const (
	dialTimeout = 3 * time.Second
	// bannerTimeout allows for a slow machine that is booting.
	bannerTimeout = 15 * time.Second
)

// State is what a peer is known to be.
type State int

// The states.
const (
	Unknown State = iota
	// Blank is a server that has never been in a cluster.
	Blank
	// Serving is one that can be joined.
	Serving
)

// Dialer opens a connection.
type Dialer func(ctx context.Context, network, address string) (net.Conn, error)

// Ask returns the state of the server at each URL.
func (dial Dialer) Ask(ctx context.Context, joinURLs []string) []State {
	states := make([]State, len(joinURLs))
	var group sync.WaitGroup
	for i, text := range joinURLs {
		if u, err := url.Parse(text); err == nil {
			group.Go(func() { states[i] = dial.ask(ctx, u) })
		}
	}
	group.Wait()
	return states
}

func (dial Dialer) open(ctx context.Context, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return dial(ctx, "tcp", address)
}

func (dial Dialer) ask(ctx context.Context, joinURL *url.URL) State {
	if conn, err := dial.open(ctx, joinURL.Host); err == nil {
		_ = conn.Close() // that it opened is the answer
		return Serving
	}
	conn, err := dial.open(ctx, net.JoinHostPort(joinURL.Hostname(), "22"))
	if err != nil {
		return Unknown
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, bannerTimeout)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	state := Unknown
	// With no way to log in, this ends after the banner. Nothing is sent that the host's key would protect.
	_, _, _, _ = ssh.NewClientConn(conn, "", &ssh.ClientConfig{
		User: User, HostKeyCallback: ssh.InsecureIgnoreHostKey(),
		BannerCallback: func(banner string) error {
			if strings.TrimSpace(banner) == strings.TrimSpace(Banner) {
				state = Blank
			}
			return nil
		},
	})
	return state
}
