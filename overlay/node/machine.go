//go:build linux

package node

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"kiln/internal/layout"
	"kiln/k3s"
	"kiln/overlay/node/daemon"
	"kiln/overlay/node/service"
	"kiln/overlay/node/supervisor"
	"kiln/overlay/node/upgrade"
)

// machine is this node, for the commands that work without the daemon: they may be what mends it.
type machine struct {
	*upgrade.Node
	io.Closer
	boot layout.Boot
	// setup is nil if k3s has never been started.
	setup *supervisor.Setup
}

func openMachine() (*machine, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("this needs root; run it with sudo")
	}
	boot, image, err := upgrade.Booted()
	if err != nil {
		return nil, err
	}
	m := &machine{boot: boot}
	if m.Node, err = upgrade.ThisNode(boot, image); err != nil {
		return nil, err
	}
	// With an unreadable record, assume the role that has more to lose.
	m.setup, err = daemon.Running()
	m.Server = err != nil || m.setup != nil && m.setup.Config.Role == k3s.Server
	return m, nil
}

// claimMachine keeps other upgrades out until the result is closed.
func claimMachine() (*machine, error) {
	m, err := openMachine()
	if err != nil {
		return nil, err
	}
	m.Closer, err = m.Claim()
	return m, err
}

func (m *machine) network() upgrade.Network {
	var n upgrade.Network
	file, env := k3s.ConfigDir+"/registries.yaml", map[string]string{}
	if m.setup != nil {
		file = cmp.Or(m.setup.Config.Value("private-registry"), file)
		n.MirrorsOnly = m.setup.Config.Bool("disable-default-registry-endpoint")
		for _, pair := range m.setup.Config.Env {
			env[strings.ToUpper(pair.Key)] = pair.Value
		}
	}
	n.Registries, _ = os.ReadFile(file) // most nodes have none
	get := func(name string) string {
		return cmp.Or(env["CONTAINERD_"+name], env[name], os.Getenv(name), os.Getenv(strings.ToLower(name)))
	}
	proxy := (&httpproxy.Config{HTTPProxy: get("HTTP_PROXY"), HTTPSProxy: get("HTTPS_PROXY"), NoProxy: get("NO_PROXY")}).ProxyFunc()
	n.Proxy = func(request *http.Request) (*url.URL, error) { return proxy(request.URL) }
	return n
}

// conditions notes how the node is doing, which the trial is measured against.
func (m *machine) conditions(ctx context.Context) (c upgrade.Conditions) {
	r, _ := daemon.Status(ctx) // with no daemon, the API alone tells
	c.Deadline = time.Duration(r.Upgrade.DeadlineSeconds) * time.Second
	c.Before = daemon.Standing(ctx, r, m.setup, m.BootID).Level
	if m.setup != nil {
		c.DatastoreDir, c.OnlyServer = service.Datastore(ctx, m.setup)
		c.Etcd, _ = service.EtcdVersions(ctx)
		if daemon.StandsAlone(m.setup) {
			// Such a server depends on nothing outside, so it has no excuse.
			c.Before = max(c.Before, upgrade.Reachable)
		}
	}
	return c
}
