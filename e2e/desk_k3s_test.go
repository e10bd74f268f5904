//go:build e2e && linux

package e2e

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"kiln/cluster/file"
	"kiln/cluster/remote/sshtest"
	"kiln/e2e/k3stest"
	"kiln/internal/kube"
	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/internal/wait"
	"kiln/k3s"
	"kiln/overlay/config"
	"kiln/overlay/config/plan"
	"kiln/overlay/node/change"
	nodereport "kiln/overlay/node/report"
	"kiln/overlay/node/supervisor"
)

// etcdServer is a real k3s behind an sshd. In place of kiln-node, it restarts k3s on any config that it is sent.
type etcdServer struct {
	*k3stest.Server
	t      testing.TB
	lock   sync.Mutex
	off    bool
	data   []byte
	config *k3s.Config
}

const handMadeToken = "the-token-of-a-cluster-made-by-hand"

// adoptedServers starts a cluster as the first release's example did, less its agents' token, and adopts it.
func adoptedServers(t *testing.T, count int) (*operator, []*etcdServer) {
	t.Parallel()
	o := newOperator(t, nil)
	network, text, known := k3stest.NewNetwork(t), "name: lab\nowners: ["+sshtest.Public(o.user.Key)+"]\nnodes:\n", ""
	var servers []*etcdServer
	for i := range count {
		s := &etcdServer{Server: network.Server(fmt.Sprint("s", i+1)), t: t}
		// A dead server's Node goes only when another leads k3s's controllers, by default after 45 s.
		s.Env = []string{"CATTLE_ELECTION_LEASE_DURATION=15s", "CATTLE_ELECTION_RENEW_DEADLINE=13s"}
		servers = append(servers, s)
		key, private := sshtest.NewKey(t)
		s.WriteFile(file.HostKeyFile, string(private))
		s.WriteFile("/etc/machine-id", s.Name)
		listener := sshtest.Listen(t, "127.0.0.1:0")
		o.serve(listener, string(private), s.answer).Dial = func(address string) (net.Conn, error) {
			return s.dial(t.Context(), "tcp", address)
		}
		o.user.Alias(s.Name, listener)
		known += fmt.Sprintf("[127.0.0.1]:%d %s\n", listener.Addr().(*net.TCPAddr).Port, sshtest.Public(key))
		text += fmt.Sprintf("- {name: %s, role: server, address: %s/24}\n", s.Name, s.IP)
		place := map[bool]string{true: "cluster-init: true", false: "server: " + servers[0].URL()}[i == 0]
		check(t, s.configure(fmt.Appendf(nil, "k3s: {role: server, config: {token: %s, node-ip: %s, %s}}",
			handMadeToken, s.IP, place)))
		s.WaitReady()
	}
	writeFiles(t, o.dir, map[string]string{"cluster.yaml": text})
	check(t, os.WriteFile(o.user.KnownHosts, []byte(known), 0o600))
	writeSecret(t, servers[0].Server, "before")
	o.run(0, "apply --adopt s1", "wrote the nodes' tokens", "s1: done")
	return o, servers
}

func (s *etcdServer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	return s.Dial(ctx, network, strings.Replace(address, "localhost", "127.0.0.1", 1))
}

func translateData(data ...[]byte) *plan.Plan {
	var sources []plan.Source
	for _, text := range data {
		sources = append(sources, plan.Source{Name: "config", Data: text})
	}
	return config.Translate(sources, nil)
}

func (s *etcdServer) configure(data ...[]byte) error {
	p, before := translateData(data...), s.config
	s.data, s.config = data[0], p.K3s.Config
	record := map[string]any{"current": supervisor.NewSetup(s.config, s.Name, nil)}
	err := errors.Join(p.Diagnostics.Err(),
		store.Mirror(s.Path(k3s.K3s.DropinDir()), "*", s.config.Dropins, 0o600),
		store.Save(s.Path(layout.StateDir+"/k3s.json"), record))
	if !s.Running() || len(k3s.Changed(before, s.config)) > 0 {
		s.restart()
	}
	return err
}

func (s *etcdServer) restart() {
	s.Stop()
	s.Run(append(s.config.Args, "--disable-agent")...) // a kubelet needs a machine of its own
}

// supervise restarts a k3s that ends, as systemd would, until stop is called. One does if it loses a lease.
func supervise(servers []*etcdServer) (stop func()) {
	ctx, cancel := context.WithCancel(servers[0].t.Context())
	var group sync.WaitGroup
	for _, s := range servers {
		group.Go(func() {
			for ; ctx.Err() == nil; wait.Sleep(ctx, 5*time.Second) {
				if s.lock.Lock(); !s.Running() {
					s.restart()
				}
				s.lock.Unlock()
			}
		})
	}
	return func() { cancel(); group.Wait() }
}

func (s *etcdServer) isReady() bool {
	text, _ := os.ReadFile(s.Kubeconfig())
	client, err := kube.Parse(s.Kubeconfig(), text, s.dial)
	if err != nil {
		return false
	}
	defer client.Close()
	return client.Ready(s.t.Context()) == nil
}

func (s *etcdServer) answer(script string, stdin io.Reader) (any, error) {
	s.lock.Lock()
	defer s.lock.Unlock()
	var r change.Request
	switch {
	case s.off:
		return nil, errors.New("it is off")
	case strings.HasPrefix(script, "cat "):
		return os.ReadFile(s.Path(script[len("cat "):]))
	case strings.HasSuffix(script, "systemctl stop k3s.service kiln-pods"):
		s.Stop()
		return []byte{}, nil
	case script != change.Command:
		state := map[bool]supervisor.State{true: supervisor.StateRunning, false: supervisor.StateStopped}[s.Running()]
		return nodereport.Report{K3s: nodereport.K3s{State: state}}, nil
	}
	a, err := change.Answer{State: change.Absent, Running: s.Running()}, json.NewDecoder(stdin).Decode(&r)
	switch {
	case r.Verb == change.Rotate:
		next := translateData(r.Config).K3s.PasswordsInForce(k3s.Below(s.Root))
		err = change.RotateTokens(s.t.Context(), s.Root, s.config, next, s.dial)
	case r.Verb == change.Try:
		err = s.configure(r.Config)
	case r.Verb == change.Keep || bytes.Equal(r.Config, s.data):
		a.State = change.Kept
	case r.Verb == change.Poll && s.Running():
		a.State = map[bool]change.State{true: change.Passed, false: change.OnTrial}[s.isReady()]
	}
	return a, err
}

// admits reports whether a password gets what a joining node of that user asks for first.
func (s *etcdServer) admits(user, password string) bool {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(command(s.t, "cat", s.Path(s.config.ServerDir()+"/tls/server-ca.crt"))))
	page := map[string]string{k3s.ServerUser: "server-bootstrap", k3s.AgentUser: "config"}[user]
	request, err := http.NewRequest(http.MethodGet, s.URL()+"/v1-k3s/"+page, nil)
	check(s.t, err)
	request.SetBasicAuth(user, password)
	transport := &http.Transport{DialContext: s.dial, TLSClientConfig: &tls.Config{RootCAs: roots}}
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(request)
	check(s.t, err)
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

func TestAdoptAndRotate(t *testing.T) {
	o, servers := adoptedServers(t, 3)
	stop := supervise(servers)
	o.run(0, "apply", "s2: done", "s3: done")
	o.run(0, "rotate", "s1: done", "s2: done", "s3: done")
	stop()

	// k3s minds a stale copy of its passwords only at the start after the one that has changed them.
	s1, s2 := servers[0], servers[1]
	certificate := s1.Path(s1.config.ServerDir() + "/tls/client-admin.crt")
	old := command(t, "cat", certificate)
	s1.Stop()
	s2.Kill()
	servers[2].Kill()
	s1.Run("certificate", "rotate")
	k3stest.Eventually(t, time.Minute, func() error {
		if s1.Running() {
			return errors.New("it still runs")
		}
		return holds("Successfully backed up")(s1.Log(), nil)
	})
	for _, s := range servers {
		s.restart()
	}
	_, kept := o.open()
	for _, s := range servers {
		s.WaitReady()
		got := fmt.Sprint(s.admits(k3s.ServerUser, kept.Token), s.admits(k3s.AgentUser, kept.AgentToken),
			s.admits(k3s.ServerUser, kept.AgentToken), s.admits(k3s.ServerUser, handMadeToken),
			s.admits(k3s.AgentUser, handMadeToken))
		if got != "true true false false false" {
			t.Errorf("%s admits the new tokens, the agents' for a server, and the old one: %s", s.Name, got)
		}
	}
	if command(t, "cat", certificate) == old || kept.Rotating {
		t.Errorf("the certificate is the old one, or the rotation has not ended (%t)", kept.Rotating)
	}
	readSecrets(t, []*k3stest.Server{s1.Server, s2.Server}, "before")
}

// register makes what a kubelet and k3s would for a server, and a pod that ends with no kubelet.
func (s *etcdServer) register(through *etcdServer) {
	const objects = `{"apiVersion": "v1", "kind": "List", "items": [
{"apiVersion": "v1", "kind": "Node", "metadata": {"name": %q, "labels": {"node-role.kubernetes.io/etcd": "true"},
  "annotations": {"etcd.k3s.cattle.io/node-name": %q, "etcd.k3s.cattle.io/node-address": %q}},
  "status": {"nodeInfo": {"machineID": %[1]q}, "conditions": [{"type": "Ready", "status": "True"}]}},
{"apiVersion": "v1", "kind": "Secret", "type": "k3s.cattle.io/node-password",
  "metadata": {"name": "%[1]s.node-password.k3s", "namespace": "kube-system"}},
{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "on-%[1]s"}, "spec": {"nodeName": %[1]q,
  "terminationGracePeriodSeconds": 0, "containers": [{"name": "c", "image": "none"}]}}]}`
	member := command(s.t, "cat", s.Path(s.config.DatastoreDir()+"/etcd/name"))
	manifest := tempFile(s.t, "node.json", fmt.Sprintf(objects, s.Name, member, s.IP))
	k3stest.Eventually(s.t, 20*time.Second, func() error {
		_, err := through.Kubectl("apply", "--validate=false", "-f", manifest)
		return err
	})
}

func TestRemoveAndReplaceAServer(t *testing.T) {
	o, servers := adoptedServers(t, 3)
	s1, s2, s3 := servers[0], servers[1], servers[2]
	s1.register(s2)
	s1.lock.Lock()
	s1.Kill()
	s1.off = true
	s1.lock.Unlock()
	o.run(1, "remove s2", "etcd would lose its quorum, with 1 of 2 members up; first bring back or remove s1")
	o.run(0, "remove s1", "s1 has left the cluster")
	for _, object := range []string{"node/s1", "secret/s1.node-password.k3s"} {
		_, err := s2.Kubectl("get", "-n", "kube-system", object)
		check(t, holds("NotFound")(fmt.Sprint(err), nil))
	}

	// On a node, kiln-node finds the cluster among the first server's peers, and adds this.
	check(t, errors.Join(os.RemoveAll(s1.DataDir), os.RemoveAll(s1.Path(k3s.K3s.NodeDir)), os.Remove(s1.Kubeconfig())))
	s1.lock.Lock()
	s1.off = false
	check(t, s1.configure(s1.data, []byte("k3s: {role: server, config: {server: '"+s2.URL()+"'}}")))
	s1.lock.Unlock()
	s1.WaitReady()
	readSecrets(t, []*k3stest.Server{s1.Server}, "before")

	// Without a handover, the leader's removal stalls the API until the others end.
	leader, other := s2, s3
	if s3.lastTermLed() > s2.lastTermLed() {
		leader, other = s3, s2
	}
	leader.register(other)
	o.run(1, "remove "+leader.Name, "cannot drain it", "on-"+leader.Name)
	o.run(0, "remove --force "+leader.Name, ": draining", ": stopping k3s", leader.Name+" has left the cluster")
	if leader.Running() || !other.Running() || !s1.Running() {
		t.Errorf("k3s should have stopped on %s, and only there", leader.Name)
	}
	if !strings.Contains(leader.Log(), "leadership transfer finished") {
		t.Errorf("%s has not handed on the lead", leader.Name)
	}
	writeSecret(t, s1.Server, "after")
	readSecrets(t, []*k3stest.Server{other.Server}, "after")
}

func (s *etcdServer) lastTermLed() (term int) {
	for _, match := range regexp.MustCompile(`became leader at term (\d+)`).FindAllStringSubmatch(s.Log(), -1) {
		term, _ = strconv.Atoi(match[1]) // it has only digits
	}
	return term
}
