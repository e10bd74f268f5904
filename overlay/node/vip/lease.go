//go:build linux

package vip

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"kiln/internal/kube"
)

const (
	leases    = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
	apiSlice  = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"
	jsonPatch = kube.PatchType("application/json-patch+json")
	microTime = "2006-01-02T15:04:05.000000Z"

	readTimeout    = 4 * time.Second
	releaseTimeout = 2 * time.Second
)

type leaseObject struct {
	kube.Meta `json:"metadata"`
	Spec      leaseSpec `json:"spec"`
}

type leaseSpec struct {
	Holder  string `json:"holderIdentity"`
	Seconds int    `json:"leaseDurationSeconds"`
	// Renewed is there to change the Lease. Nobody reads it.
	Renewed string `json:"renewTime"`
	// Term rises with each take, so that a request that arrives late does no harm.
	Term int `json:"leaseTransitions"`
}

// operation is a step of a JSON patch.
type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// lease is the Lease of one address, as one server sees it. On a server that is alone, it is always to be had.
type lease struct {
	Settings
	name, identity string
	client         *kube.Client
	// seen is the Lease as it was last read, and since is when it was first seen so.
	seen  leaseObject
	since time.Time
	// peers are the addresses, with ports, of the cluster's API servers.
	peers atomic.Pointer[[]string]
}

func newLease(s Settings) *lease {
	return &lease{
		Settings: s, name: "kiln-vip-" + strings.ReplaceAll(s.Address.StringExpanded(), ":", "-"),
		// A node's name has no underscore. Two machines may have been given the same.
		identity: s.Node + "_" + rand.Text()[:8],
	}
}

func (l *lease) path() string { return leases + "/" + l.name }

func (l *lease) close() {
	if l.client != nil {
		l.client.Close()
	}
}

// read asks the API server's cache, which answers while etcd elects a leader, so that the wait for a dead
// holder runs alongside. An old answer is safe, as take names the version that it replaces.
func (l *lease) read(ctx context.Context) (err error) {
	if l.Alone {
		return nil
	}
	if l.client == nil {
		if l.client, err = kube.Open(l.Kubeconfig); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var now leaseObject
	if err := l.client.Get(ctx, l.path()+"?resourceVersion=0", &now); err != nil && !kube.IsNotFound(err) {
		return err
	}
	if l.since.IsZero() || now.ResourceVersion != l.seen.ResourceVersion {
		l.seen, l.since = now, time.Now()
	}
	return nil
}

// left returns how long another server may still have the address. That goes for a Lease that does not
// exist as well, as it may have been deleted under its holder.
func (l *lease) left() time.Duration {
	if holder := l.seen.Spec.Holder; l.seen.ResourceVersion != "" && (holder == "" || holder == l.identity) {
		return 0
	}
	return max(leaseTime, time.Duration(l.seen.Spec.Seconds)*time.Second) - time.Since(l.since)
}

// holder names the other node that has the address, or is empty.
func (l *lease) holder() string {
	if l.left() <= 0 {
		return ""
	}
	name, _, _ := strings.Cut(l.seen.Spec.Holder, "_")
	return name
}

// isOpen reports whether the Lease can be taken, by a server that is fit to.
func (l *lease) isOpen(ctx context.Context) bool {
	if l.Alone {
		return true
	}
	if l.read(ctx) != nil || l.left() > 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, holdTime)
	defer cancel()
	return l.client.Ready(ctx) == nil
}

// take fails if the Lease has changed since it was read.
func (l *lease) take(ctx context.Context) (err error) {
	if l.Alone {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, holdTime-renewPause)
	defer cancel()
	next := leaseObject{
		Meta: kube.Meta{Name: l.name, ResourceVersion: l.seen.ResourceVersion},
		Spec: leaseSpec{Holder: l.identity, Seconds: int(leaseTime.Seconds()), Renewed: stamp(), Term: l.seen.Spec.Term + 1},
	}
	if next.ResourceVersion == "" {
		err = l.client.Create(ctx, leases, next)
	} else {
		err = l.client.Patch(ctx, l.path(), kube.MergePatch, next, nil)
	}
	if err == nil {
		l.seen, l.since = next, time.Time{} // whatever is read next is news
	}
	return err
}

func stamp() string { return time.Now().UTC().Format(microTime) }

// set changes a field, unless the term is over. Any goroutine may call it.
func (l *lease) set(ctx context.Context, client *kube.Client, term int, field, value string) error {
	return client.Patch(ctx, l.path(), jsonPatch, []operation{
		{"test", "/spec/holderIdentity", l.identity},
		{"test", "/spec/leaseTransitions", term},
		{"replace", "/spec/" + field, value},
	}, nil)
}

// renew may be called from any goroutine.
func (l *lease) renew(ctx context.Context, term int, findPeers bool) error {
	if l.Alone {
		return nil
	}
	if findPeers {
		go l.findPeers(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, holdTime)
	defer cancel()
	return l.set(ctx, l.client, term, "renewTime", stamp())
}

func (l *lease) findPeers(ctx context.Context) {
	var slice struct {
		Endpoints []struct{ Addresses []string }
		Ports     []struct{ Port int }
	}
	if l.client.Get(ctx, apiSlice, &slice) != nil || len(slice.Ports) == 0 {
		return // the last ones stand
	}
	var peers []string
	for _, endpoint := range slice.Endpoints {
		for _, address := range endpoint.Addresses {
			peers = append(peers, net.JoinHostPort(address, strconv.Itoa(slice.Ports[0].Port)))
		}
	}
	l.peers.Store(&peers)
}

// release spares the others their wait. It tries every API server, as this node's has stopped by the time
// of a shutdown. All have a certificate for the loopback address that the kubeconfig names.
func (l *lease) release(ctx context.Context) {
	if l.Alone {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	var group sync.WaitGroup
	defer group.Wait()
	through := func(client *kube.Client) {
		if l.set(ctx, client, l.seen.Spec.Term, "holderIdentity", "") == nil {
			cancel()
		}
	}
	group.Go(func() { through(l.client) })
	kubeconfig, err := os.ReadFile(l.Kubeconfig)
	if err != nil || l.peers.Load() == nil {
		return
	}
	for _, peer := range *l.peers.Load() {
		dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, peer)
		}
		if client, err := kube.Parse(l.Kubeconfig, kubeconfig, dial); err == nil {
			group.Go(func() {
				defer client.Close()
				through(client)
			})
		}
	}
}

// isLost reports whether a renewal has failed because the term is over.
func isLost(err error) bool {
	return kube.IsNotFound(err) || kube.HasCode(err, http.StatusUnprocessableEntity)
}

// isRefusal tells an error that will last from a lost race and from an outage.
func isRefusal(err error) bool {
	status, ok := errors.AsType[*kube.StatusError](err)
	return ok && (status.Code == http.StatusBadRequest || status.Code == http.StatusForbidden ||
		status.Code == http.StatusUnprocessableEntity)
}
