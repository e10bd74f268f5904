//go:build e2e && linux

package vip

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"kiln/e2e/k3stest"
	"kiln/k3s"
	"kiln/overlay/config"
	"kiln/overlay/config/plan"
)

// failoverTarget is what the manual promises.
const failoverTarget = 15 * time.Second

// cluster is three servers on etcd, and a desk whose kubectl knows only the virtual IP.
type cluster struct {
	t       *testing.T
	address netip.Addr
	servers []*machine
	desk    *machine
	// on holds the servers whose k3s is started again if it exits, as systemd would.
	on map[*machine]bool
}

// configure gives a server's k3s what the translation makes of a cloud-config with these k3s keys.
func (c *cluster) configure(m *machine, keys string) {
	text := fmt.Sprintf("vip: %s\nk3s: {role: server, token: f00d, %s}", c.address, keys)
	p := config.Translate([]plan.Source{{Name: m.Name, Data: []byte(text)}}, nil)
	if p.K3sWaits() {
		c.t.Fatal(p.Diagnostics)
	}
	for name, text := range p.K3s.Dropins {
		m.WriteFile(k3s.K3s.DropinDir()+"/"+name, text)
	}
}

func (c *cluster) startK3s(m *machine) {
	c.on[m] = true
	m.Start("--disable-scheduler", "--disable-cloud-controller", "--disable-helm-controller")
}

func (c *cluster) powerOn(m *machine) {
	m.Shell("ip link set eth0 up; ip route replace default via 192.0.2.1")
	c.startK3s(m)
	m.startKeeper(c.address, false)
}

// powerOff takes the port down first, so that nobody is told.
func (c *cluster) powerOff(m *machine) {
	m.Shell("ip link set eth0 down")
	m.endKeeper(syscall.SIGKILL)
	m.Kill()
	c.on[m] = false
}

func (c *cluster) others(m *machine) []*machine {
	return slices.DeleteFunc(slices.Clone(c.servers), func(other *machine) bool { return other == m })
}

func (c *cluster) eventually(limit time.Duration, check func() error) {
	c.t.Helper()
	k3stest.Eventually(c.t, limit, func() error {
		for m, on := range c.on {
			if on && !m.Running() {
				c.t.Logf("%s's k3s has exited, and starts again", m.Name)
				c.startK3s(m)
			}
		}
		return check()
	})
}

// awaitAnswer waits until a server other than old has the address and kubectl reads from etcd through it.
func (c *cluster) awaitAnswer(old *machine) (holder *machine) {
	c.t.Helper()
	c.eventually(2*time.Minute, func() error {
		found := holders(c.t, c.address, c.others(old)...)
		if len(found) == 0 {
			return errors.New("no server has taken the address")
		}
		holder = found[0]
		_, err := c.desk.Kubectl("--request-timeout=2s", "get", "--raw", "/api/v1/namespaces/default")
		return err
	})
	return holder
}

// failOver does something to the holder, and returns the next.
func (c *cluster) failOver(what string, limit time.Duration, holder *machine, act func()) *machine {
	c.t.Helper()
	began := time.Now()
	act()
	next := c.awaitAnswer(holder)
	took := time.Since(began)
	c.t.Logf("%s: kubectl answers through %s after %.1f s", what, next.Name, took.Seconds())
	if took > limit {
		c.t.Errorf("%s: that is over %s", what, limit)
	}
	return next
}

func (c *cluster) awaitReady(servers ...*machine) {
	c.t.Helper()
	for _, m := range servers {
		c.eventually(2*time.Minute, func() error {
			if _, err := os.Stat(m.Kubeconfig()); err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(c.t.Context(), 3*time.Second)
			defer cancel()
			client := m.Client()
			defer client.Close()
			return client.Ready(ctx)
		})
	}
}

func (m *machine) leadsEtcd() bool {
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		return m.Dial(ctx, network, strings.Replace(address, "localhost", "127.0.0.1", 1))
	}
	client := http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	response, err := client.Get(k3s.EtcdMetrics)
	must(m.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(m.t, err)
	return strings.Contains(string(text), "\netcd_server_is_leader 1\n")
}

func TestFailover(t *testing.T) {
	network := k3stest.NewNetwork(t)
	c := &cluster{t: t, address: netip.MustParseAddr("192.0.2.100"), on: map[*machine]bool{}}
	for _, name := range []string{"s1", "s2", "s3"} {
		c.servers = append(c.servers, newMachine(t, network, name))
	}
	c.desk = newMachine(t, network, "desk")
	forbidTwoHolders(t, c.address, c.servers...)

	first := c.servers[0]
	c.configure(first, "config: {cluster-init: true}")
	// This k3s chooses its own address while the machine has the virtual one.
	first.startKeeper(c.address, true)
	first.expectStatus(Status{Holder: first.Name, Held: true})
	c.startK3s(first)
	c.eventually(time.Minute, func() error {
		_, err := os.Stat(first.Kubeconfig())
		return err
	})
	first.endKeeper(syscall.SIGTERM)
	first.startKeeper(c.address, false)
	kubeconfig, err := os.ReadFile(first.Kubeconfig())
	must(t, err)
	c.desk.WriteFile(k3s.K3s.Kubeconfig(), strings.Replace(string(kubeconfig), "127.0.0.1", c.address.String(), 1))
	c.awaitAnswer(nil)
	// Given only an interface, k3s exits if that has two addresses.
	join := fmt.Sprintf("server_url: '%s', config: {flannel-iface: eth0}", k3s.K3s.JoinURL(c.address.String()))
	for _, m := range c.others(first) {
		c.configure(m, join)
		c.powerOn(m)
		c.awaitReady(m)
		m.expectStatus(Status{Holder: first.Name})
	}
	first.expectStatus(Status{Holder: first.Name, Held: true})
	c.eventually(30*time.Second, func() error {
		got, err := c.desk.Kubectl("get", "endpointslice", "kubernetes", "-o", "jsonpath={.endpoints[*].addresses[*]}")
		if want := first.IP + " " + c.servers[1].IP + " " + c.servers[2].IP; err != nil || got != want {
			return fmt.Errorf("the servers advertise %q, want %q: %w", got, want, err)
		}
		return nil
	})
	if !first.leadsEtcd() {
		t.Fatal("the holder does not lead etcd, which is the case to measure")
	}

	holder := c.failOver("power cut on the holder, which leads etcd", failoverTarget, first, func() { c.powerOff(first) })
	c.configure(first, join)
	c.powerOn(first)
	c.awaitReady(c.servers...)

	ended := holder
	holder = c.failOver("keeper stopped", holdTime/2, ended, func() { ended.endKeeper(syscall.SIGTERM) })
	ended.startKeeper(c.address, false)

	// The desk still reaches it.
	cut := holder
	blackholes := func(verb string) {
		for _, m := range c.others(cut) {
			cut.Shell(fmt.Sprintf("ip route %s blackhole %s", verb, m.IP))
		}
	}
	holder = c.failOver("holder cut off from the others", failoverTarget, cut, func() { blackholes("add") })
	blackholes("delete")
	c.awaitReady(c.servers...)

	stopped := holder
	c.on[stopped] = false
	var stopping sync.WaitGroup
	c.failOver("k3s stopped", holdTime, stopped, func() { stopping.Go(stopped.Stop) })
	stopping.Wait()

	for _, m := range c.servers {
		c.powerOff(m)
	}
	c.failOver("all powered on, each with the virtual IP as its server", 2*time.Minute, nil, func() {
		for _, m := range c.servers {
			c.powerOn(m)
		}
	})
}
