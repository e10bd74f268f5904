//go:build linux

package k3stest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"kiln/internal/kube"
)

const (
	readyTimeout = 3 * time.Minute
	stopTimeout  = 30 * time.Second
	pollPeriod   = 250 * time.Millisecond
	logTail      = 6000
)

// sandbox gives k3s its own /etc/rancher, /var/lib/rancher, /run and host name, then runs it.
// The shell stays as process 1, since k3s would rearrange the cgroups in that place.
const sandbox = `
dir=$1 name=$2; shift 2
mount -t tmpfs none /run
for top in etc var/lib; do
	mkdir -p /run/k3stest/$top/upper /run/k3stest/$top/work
	mount -t overlay none -o lowerdir=/$top,upperdir=/run/k3stest/$top/upper,workdir=/run/k3stest/$top/work /$top
	mkdir -p /$top/rancher
	mount --bind "$dir/$top/rancher" /$top/rancher
done
echo "$name" >/proc/sys/kernel/hostname
"$@"
exit
`

// Server is one k3s, running or not. Its methods fail the test that made it, so call them from that
// test's goroutine; Kubectl and Log may be called from any.
type Server struct {
	Name string
	// IP is its address on the network.
	IP string
	// Root holds what k3s sees as /etc/rancher and /var/lib/rancher, at those paths below it.
	Root string
	// DataDir is k3s's data folder under Start. It has the same path inside and out.
	DataDir string
	// Env adds to k3s's environment.
	Env []string

	t       testing.TB
	ns      namespace
	process *os.Process
	exited  chan struct{}
}

// Binary returns the k3s that tests run.
func Binary(t testing.TB) string {
	t.Helper()
	binary, err := filepath.Abs(os.Getenv("KILN_TEST_K3S"))
	if info, statErr := os.Stat(binary); err != nil || statErr != nil || info.IsDir() {
		t.Fatal("set KILN_TEST_K3S to usr/lib/k3s/bin/k3s in an image's root, " +
			"as scripts/extract-root unpacks it, or run `make e2e`")
	}
	return binary
}

// New returns a server, not yet started, on a network of its own.
func New(t testing.TB) *Server {
	t.Helper()
	return NewNetwork(t).Server("server")
}

// Server adds a server, not yet started. It is killed when the test ends, and a failed test shows
// the end of its log.
func (n *Network) Server(name string) *Server {
	n.t.Helper()
	// k3s puts a socket in its data folder, and t.TempDir's paths are too long for one.
	root, err := os.MkdirTemp("", "k3s")
	if err != nil {
		n.t.Fatal(err)
	}
	s := &Server{Name: name, Root: root, DataDir: filepath.Join(root, "var/lib/rancher/k3s"), t: n.t}
	s.ns, s.IP = n.attach()
	n.t.Cleanup(func() {
		s.Kill()
		if log := s.Log(); n.t.Failed() {
			n.t.Logf("the log of %s ends:\n%s", name, log[max(len(log)-logTail, 0):])
		}
		s.check(os.RemoveAll(root))
	})
	s.check(errors.Join(
		os.MkdirAll(s.DataDir, 0o755),
		os.MkdirAll(s.Path("/etc/rancher/k3s"), 0o755),
		os.Symlink(Binary(n.t), s.Path("kubectl")),
	))
	return s
}

func (s *Server) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%s: %v", s.Name, err)
	}
}

// Path returns the host's name for a path under /etc/rancher or /var/lib/rancher.
func (s *Server) Path(inside string) string { return filepath.Join(s.Root, inside) }

// WriteFile writes a file that k3s sees at a path under /etc/rancher or /var/lib/rancher.
func (s *Server) WriteFile(inside, content string) {
	s.t.Helper()
	s.check(os.MkdirAll(filepath.Dir(s.Path(inside)), 0o755))
	s.check(os.WriteFile(s.Path(inside), []byte(content), 0o600))
}

// URL is where other servers of the network join this one.
func (s *Server) URL() string { return "https://" + s.IP + ":6443" }

// Start runs `k3s server` with no agent, on DataDir, with more flags. It does not wait.
func (s *Server) Start(flags ...string) {
	s.t.Helper()
	s.Run(append([]string{"server", "--disable-agent", "--data-dir", s.DataDir}, flags...)...)
}

// Run starts k3s with exactly these arguments, and a fresh log. It does not wait.
func (s *Server) Run(args ...string) {
	s.t.Helper()
	if s.Running() {
		s.t.Fatalf("%s is running already", s.Name)
	}
	log, err := os.Create(s.Path("log"))
	s.check(err)
	cmd := s.ns.command(append([]string{
		"unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc",
		"sh", "-ec", sandbox, "sandbox", s.Root, s.Name, Binary(s.t),
	}, args...)...)
	// Even with no agent, k3s exits unless it finds its CNI plugins.
	path := filepath.Dir(Binary(s.t)) + ":" + os.Getenv("PATH")
	cmd.Env = append([]string{"HOME=" + s.Root, "PATH=" + path}, s.Env...)
	// Through a pipe, Wait returns only when k3s itself is gone.
	cmd.Stdout = io.MultiWriter(log)
	cmd.Stderr = cmd.Stdout
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	started, exited := make(chan error), make(chan struct{})
	go func() {
		defer close(exited)
		defer log.Close()
		runtime.LockOSThread() // the death signal comes when this thread ends
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the log says why it ended
		}
	}()
	s.check(<-started)
	s.process, s.exited = cmd.Process, exited
}

// Running reports whether k3s has been started and has not exited.
func (s *Server) Running() bool {
	select {
	case <-s.exited:
		return false
	default:
		return s.exited != nil
	}
}

// signal reaches the sandbox's process group, in which only k3s heeds SIGTERM.
func (s *Server) signal(signal syscall.Signal) {
	_ = syscall.Kill(-s.process.Pid, signal) // it may have just exited
}

// Stop asks k3s to stop, and waits until it has.
func (s *Server) Stop() {
	if !s.Running() {
		return
	}
	s.signal(syscall.SIGTERM)
	select {
	case <-s.exited:
	case <-time.After(stopTimeout):
		s.Kill()
	}
}

// Kill ends k3s with no warning.
func (s *Server) Kill() {
	if s.Running() {
		s.signal(syscall.SIGKILL)
		<-s.exited
	}
}

// Restart stops k3s, starts it with these flags, and waits until it is ready.
func (s *Server) Restart(flags ...string) {
	s.t.Helper()
	s.Stop()
	s.Start(flags...)
	s.WaitReady()
}

// Log returns what k3s has printed since it was last started.
func (s *Server) Log() string {
	data, _ := os.ReadFile(s.Path("log")) // there is none before the first start
	return string(data)
}

// Kubeconfig returns the path of the admin's kubeconfig, whose address works only inside the sandbox.
func (s *Server) Kubeconfig() string { return s.Path("/etc/rancher/k3s/k3s.yaml") }

func (s *Server) open() (*kube.Client, error) {
	data, err := os.ReadFile(s.Kubeconfig())
	if err != nil {
		return nil, err
	}
	return kube.Parse(s.Kubeconfig(), data, s.ns.dial)
}

// Client returns the admin's client. It works across restarts.
func (s *Server) Client() *kube.Client {
	s.t.Helper()
	client, err := s.open()
	s.check(err)
	s.t.Cleanup(client.Close)
	return client
}

// WaitReady waits until the API server is ready, and fails the test if k3s exits first.
func (s *Server) WaitReady() {
	s.t.Helper()
	Eventually(s.t, readyTimeout, func() error {
		if !s.Running() {
			s.t.Fatalf("%s has exited", s.Name)
		}
		client, err := s.open()
		if err != nil {
			return err
		}
		defer client.Close()
		return client.Ready(s.t.Context())
	})
}

// Kubectl runs kubectl as the admin and returns its output. The error holds what it complained of.
func (s *Server) Kubectl(args ...string) (string, error) { return s.kubectlIn(nil, args...) }

// kubectlIn is Kubectl with standard input.
func (s *Server) kubectlIn(input io.Reader, args ...string) (string, error) {
	cmd := s.ns.command(append([]string{s.Path("kubectl")}, args...)...)
	cmd.Env = append(cmd.Env, "HOME="+s.Root, "KUBECONFIG="+s.Kubeconfig())
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = input, &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), err
}

// Eventually calls check until it returns nil, and says how long that took. At the time-out it fails
// the test with the last error.
func Eventually(t testing.TB, timeout time.Duration, check func() error) time.Duration {
	t.Helper()
	for began := time.Now(); ; time.Sleep(pollPeriod) {
		err := check()
		if err == nil {
			return time.Since(began)
		}
		if time.Since(began) > timeout {
			t.Fatalf("after %s: %v", timeout, err)
		}
	}
}
