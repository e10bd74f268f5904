//go:build linux

package desk

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"kiln/cluster/file"
	"kiln/cluster/remote/sshtest"
	"kiln/cluster/secrets"
	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/internal/progress"
	"kiln/internal/store"
	"kiln/k3s"
	"kiln/overlay/node"
	"kiln/overlay/node/addons/status"
	"kiln/overlay/node/change"
	"kiln/overlay/node/datasource"
	"kiln/overlay/node/host/hosttest"
	"kiln/overlay/node/nettrial"
	"kiln/overlay/node/report"
	"kiln/overlay/node/route"
	"kiln/overlay/node/service"
	"kiln/overlay/node/supervisor"
	"kiln/overlay/node/upgrade"
)

const (
	partition = layout.ConfigMount + "/config.yaml"
	keysFile  = "/etc/ssh/authorized_keys.d/rancher"
	// loginTime passes on a machine at each attempt to log in.
	loginTime = 20 * time.Second
)

// lab has machines that run the real daemon on a folder, and that the real ssh reaches. What stands in is
// k3s, which dies of a setting that says deadly, and the network, of which only 192.0.2.0/24 works.
type lab struct {
	t        *testing.T
	user     *sshtest.Desk
	dir      string
	secrets  *secrets.Secrets
	machines map[string]*machine

	lock sync.Mutex
	// starts names the machine of each start of k3s.
	starts []string
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newLab(t *testing.T, nodes ...string) *lab {
	t.Parallel()
	l := &lab{t: t, user: sshtest.NewDesk(t), dir: t.TempDir(), machines: map[string]*machine{}}
	l.secrets = secrets.New([]string{sshtest.Public(l.user.Key)})
	l.write("common.yaml", "ssh_authorized_keys: ["+sshtest.Public(l.user.Key)+"]\n")
	l.write("cluster.yaml", "name: lab\nconfig: [common.yaml]\nnetwork: {gateway: 192.0.2.1}\nnodes:\n")
	for i, name := range nodes {
		role := map[byte]string{'s': "server", 'a': "agent"}[name[0]]
		l.add("cluster.yaml", fmt.Sprintf("- {name: %s, role: %s, address: 192.0.2.%d/24}\n", name, role, 11+i))
	}
	listener := sshtest.Listen(t, "127.0.0.1:0")
	// Every address leads to the listener, which is told the one that was meant.
	l.user.Add(fmt.Sprintf(`ProxyCommand bash -c 'exec 3<>/dev/tcp/127.0.0.1/%d; printf %%%%15s %%h >&3; `+
		`cat <&0 >&3 & exec cat <&3'`, listener.Addr().(*net.TCPAddr).Port))
	c := l.open()
	for _, n := range c.Nodes {
		m := &machine{System: hosttest.New(t), lab: l, name: n.Name, stop: func() {}}
		config, err := c.Config(n)
		check(t, err)
		m.Write(partition, string(config.Data))
		if n.IsServer() && len(c.Servers()) > 1 {
			m.Write(k3s.K3s.ServerDir()+"/db/etcd/member/wal", "") // so that it looks for no peer
		}
		l.machines[n.Name] = m
		t.Cleanup(func() { m.stop() })
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go l.route(conn)
		}
	}()
	return l
}

func (l *lab) powerOn() *lab {
	for _, m := range l.machines {
		m.boot()
	}
	l.started()
	return l
}

func (l *lab) route(conn net.Conn) {
	defer conn.Close()
	address := make([]byte, 15)
	if _, err := io.ReadFull(conn, address); err != nil {
		return
	}
	for _, m := range l.machines {
		if wanted := strings.TrimSpace(string(address)); wanted == m.address() || wanted == m.home.Load() {
			if m.pass(loginTime); wanted == m.address() && m.isOnline() {
				m.sshd().ServeConn(conn)
			}
		}
	}
}

func (l *lab) write(name, text string) {
	check(l.t, os.WriteFile(filepath.Join(l.dir, name), []byte(text), 0o600))
}

func (l *lab) read(name string) string {
	text, err := os.ReadFile(filepath.Join(l.dir, name))
	check(l.t, err)
	return string(text)
}

func (l *lab) add(name, text string) { l.write(name, l.read(name)+text) }

func (l *lab) replace(name, old, text string) {
	l.write(name, strings.Replace(l.read(name), old, text, 1))
}

func (l *lab) open() *Cluster {
	f, err := file.Load(filepath.Join(l.dir, "cluster.yaml"))
	check(l.t, err)
	c, err := Open(l.t.Context(), f, l.secrets, l.user.Config)
	check(l.t, err)
	return c
}

// started returns the starts since the last call.
func (l *lab) started() string {
	l.lock.Lock()
	defer l.lock.Unlock()
	defer func() { l.starts = nil }()
	return strings.Join(l.starts, " ")
}

// apply checks whether that fails, which machines start k3s, and what is printed.
func (l *lab) apply(o Options, fails bool, starts string, wanted ...string) {
	l.t.Helper()
	var out strings.Builder
	o.Parallel, o.Timeout, o.Poll, o.Plan, o.Progress = 2, time.Minute, time.Millisecond, &out, progress.New(&out)
	err := l.open().Apply(l.t.Context(), o)
	fmt.Fprintln(&out, err)
	if got := l.started(); (err != nil) != fails || got != starts {
		l.t.Fatalf("k3s was started on %q, want %q and failure %t:\n%s", got, starts, fails, &out)
	}
	l.expect(out.String(), wanted...)
}

func (l *lab) expect(text string, wanted ...string) {
	l.t.Helper()
	for _, want := range wanted {
		if !regexp.MustCompile(want).MatchString(text) {
			l.t.Errorf("want %q in:\n%s", want, text)
		}
	}
	for _, secret := range []string{l.secrets.Token, "hunter2", "PRIVATE KEY"} {
		if strings.Contains(text, secret) {
			l.t.Errorf("a secret is in:\n%s", text)
		}
	}
}

func (l *lab) status(wanted ...string) {
	l.t.Helper()
	var out strings.Builder
	c := l.open()
	check(l.t, c.Status(l.t.Context(), c.Nodes).Print(&out))
	l.expect(out.String(), wanted...)
}

type machine struct {
	*hosttest.System
	lab  *lab
	name string
	stop func()
	// home is the address that it has booted with.
	home    atomic.Value
	elapsed atomic.Int64
	// old has it answer as the first release does.
	off, old, k3sDown atomic.Bool
}

func (m *machine) Start(context.Context, *supervisor.Setup) error {
	m.lab.lock.Lock()
	defer m.lab.lock.Unlock()
	m.lab.starts = append(m.lab.starts, m.name)
	return nil
}

func (m *machine) Health(_ context.Context, s *supervisor.Setup) (supervisor.Health, error) {
	switch {
	case s.Config.Mentions("deadly"):
		return supervisor.Crashed, nil
	case m.k3sDown.Load():
		return supervisor.Starting, nil
	}
	return supervisor.Healthy, nil
}

func (*machine) LastError(context.Context, *supervisor.Setup) string { return "unknown flag" }
func (*machine) JoinError(context.Context, *supervisor.Setup) string { return "" }
func (*machine) Findings() ([]status.Addon, diag.List)               { return nil, nil }

var addressLine = regexp.MustCompile(`Address=([\d.]+)`)

func (m *machine) address() string {
	return append(addressLine.FindStringSubmatch(m.Read("/etc/systemd/network/10-kiln-eth0.network")), "", "0.0.0.0")[1]
}

func (m *machine) isOnline() bool { return !m.off.Load() && strings.HasPrefix(m.address(), "192.0.2.") }

func (m *machine) node() node.Machine {
	return node.Machine{Root: m.Root, Privileged: true, Unit: func(context.Context) (service.Unit, error) {
		return service.Unit{Active: true}, nil
	}}
}

// pass lets time pass, and waits until the daemon has seen that: it takes a step after each request.
func (m *machine) pass(span time.Duration) {
	m.elapsed.Add(int64(span))
	for range 2 {
		_, _ = m.node().Change(m.lab.t.Context(), change.Request{Verb: change.Poll}) // it may be off
	}
}

// boot cuts the power, if that is on.
func (m *machine) boot() {
	m.stop()
	m.Reboot()
	m.Write("/proc/net/route", "eth0\t00000000\t0100000A\t0003\t0\t0\t1024\t00000000\t0\t0\t0\n")
	slots := &upgrade.Node{StateDir: m.Root + layout.StateDir, RunDir: m.Root + layout.RunDir}
	daemon := node.NewDaemon(node.Parts{
		Root: m.Root, System: m.System, K3s: m, Load: datasource.Load, Guard: upgrade.NewGuard(slots, func(string) {}),
		Image: &manifest.Manifest{Name: "lab", Version: "1.0.0", Components: k3s.K3s.ComponentNames()},
		Now:   func() time.Time { return time.Now().Add(time.Duration(m.elapsed.Load())) },
		Probe: func(context.Context, []string) nettrial.Reach {
			return map[bool]nettrial.Reach{true: {nettrial.Gateway: nettrial.Answers}}[m.isOnline()]
		},
		Links: func() []route.Link {
			return []route.Link{{Name: "eth0", Addresses: []netip.Addr{netip.MustParseAddr(m.address())}}}
		},
	})
	ctx, cancel := context.WithCancel(context.Background())
	ready, ended := make(chan struct{}), make(chan error, 1)
	go func() { ended <- daemon.Run(ctx, func() error { close(ready); return nil }) }()
	select {
	case <-ready:
		m.stop = sync.OnceFunc(func() { cancel(); <-ended })
	case err := <-ended:
		cancel()
		m.lab.t.Fatalf("the daemon has ended: %v", err)
	}
	m.home.Store(m.address())
	for range 4 {
		m.pass(loginTime)
	}
}

func (m *machine) sshd() *sshtest.Server {
	return &sshtest.Server{
		HostKey: func() ssh.Signer {
			key, _ := ssh.ParsePrivateKey([]byte(m.Read(file.HostKeyFile))) // the daemon has written it
			return key
		},
		AuthorizedKeys: func() string { return m.Read(keysFile) },
		Exec: func(command string, stdin io.Reader, stdout, stderr io.Writer) int {
			answer, err := m.run(sshtest.Script(command), stdin)
			if err != nil {
				fmt.Fprintln(stderr, err)
				return 1
			}
			if text, ok := answer.([]byte); ok {
				_, _ = stdout.Write(text)
			} else {
				_ = json.NewEncoder(stdout).Encode(answer)
			}
			return 0
		},
	}
}

func (m *machine) run(script string, stdin io.Reader) (any, error) {
	ctx := m.lab.t.Context()
	switch {
	case strings.HasPrefix(script, "cat "):
		return os.ReadFile(m.Root + script[len("cat "):])
	case script == listAddresses:
		var list []byte
		for name, other := range m.lab.machines {
			list = fmt.Appendln(list, name, other.address())
		}
		return list, nil
	case script == change.Command && m.old.Load():
		return nil, errors.New("kiln-node: unknown flag: --request\nRun 'kiln-node apply --help' for usage")
	case script == change.Command:
		var request change.Request
		if err := json.NewDecoder(stdin).Decode(&request); err != nil || request.Verb == change.Rotate {
			return change.Answer{}, err // only real k3s can say what a rotation does
		}
		return m.node().Change(ctx, request)
	}
	r, err := m.node().Status(ctx)
	if m.old.Load() {
		return r, err
	}
	// The real check would look for k3s's ports on the test's machine.
	running, _ := supervisor.Running(m.Root + layout.StateDir + "/k3s.json")
	r.Health = &report.Health{Ready: running != nil && !slices.Contains(running.Config.Labels(), "cni=broken")}
	return r, errors.Join(err, store.Load(m.Root+layout.RunDir+"/digests.json", &r.Digests))
}
