//go:build linux

// Package k3stest runs real k3s servers for tests, with no VM and no kubelet. Each has its own
// network, mount, PID and UTS namespaces, so it can neither reach nor change the host.
//
// It needs root, util-linux, iproute2, and KILN_TEST_K3S: a k3s binary with its CNI plugins beside it.
package k3stest

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	subnet  = "192.0.2." // reserved for documentation
	gateway = subnet + "1"
)

// Network is a private bridge with no way out.
type Network struct {
	t       testing.TB
	bridge  namespace
	servers int
}

// NewNetwork returns a network that ends with the test.
func NewNetwork(t testing.TB) *Network {
	t.Helper()
	n := &Network{t: t, bridge: newNamespace(t)}
	n.bridge.run(t, "ip link add name br0 type bridge; ip address add "+gateway+"/24 dev br0; ip link set br0 up")
	return n
}

// attach returns a new namespace on the bridge, and its address.
func (n *Network) attach() (namespace, string) {
	n.t.Helper()
	n.servers++
	ns, address := newNamespace(n.t), subnet+strconv.Itoa(10+n.servers)
	const addPort = "ip link add name port%d type veth peer name eth0 netns %d; ip link set port%[1]d master br0 up"
	n.bridge.run(n.t, fmt.Sprintf(addPort, n.servers, ns))
	ns.run(n.t, "ip address add "+address+"/24 dev eth0; ip link set eth0 up; ip route add default via "+gateway)
	return ns, address
}

// namespace is a network namespace, named by the process that holds it open.
type namespace int

func newNamespace(t testing.TB) namespace {
	t.Helper()
	// The holder ends when its input closes, so also when the test binary is killed.
	holder := exec.Command("unshare", "--net", "sh", "-ec", "ip link set lo up; echo up; exec cat")
	holder.Stderr = os.Stderr
	input, err := holder.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	output, err := holder.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := holder.Start(); err != nil {
		t.Fatalf("cannot run unshare; install util-linux: %v", err)
	}
	t.Cleanup(func() {
		_ = input.Close()
		_ = holder.Wait()
	})
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		t.Fatal("cannot make a network namespace; install iproute2 and run the test as root")
	}
	return namespace(holder.Process.Pid)
}

func (ns namespace) file() string { return fmt.Sprintf("/proc/%d/ns/net", ns) }

func (ns namespace) command(args ...string) *exec.Cmd {
	cmd := exec.Command("nsenter", append([]string{"--net=" + ns.file()}, args...)...)
	// The host's proxies and K3S_ variables stay outside.
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
	return cmd
}

func (ns namespace) run(t testing.TB, script string) {
	t.Helper()
	if out, err := ns.command("sh", "-ec", script).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

// dial opens a connection from inside the namespace. The address must be numeric.
func (ns namespace) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	file, err := os.Open(ns.file())
	if err != nil {
		return nil, err
	}
	defer file.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // never unlocked, so that no other goroutine runs in the namespace
		if err = unix.Setns(int(file.Fd()), unix.CLONE_NEWNET); err == nil {
			conn, err = (&net.Dialer{}).DialContext(ctx, network, address)
		}
	}()
	<-done
	return conn, err
}

// Dial opens a connection as if from the server's own machine. The address must be numeric.
func (s *Server) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return s.ns.dial(ctx, network, address)
}
