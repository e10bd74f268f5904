//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"kiln/cluster/vm"
	"kiln/internal/layout"
)

const (
	bootTimeout  = 5 * time.Minute  // power-on to SSH
	readyTimeout = 12 * time.Minute // SSH to a Ready node, or that to a running pod
	diskSize     = 16 << 30
	cannotBoot   = "cannot boot:" // how the init starts its last words
)

// machine describes a VM to boot. Its network never reaches outside.
type machine struct {
	vm.Options
	// Image is a raw image to boot from a copy-on-write disk. It may be empty if Options attach a disk.
	Image string
	// Files go on a NoCloud drive, such as user-data. Its meta-data carries the test's SSH key.
	Files map[string]string
	// NoSeed leaves the drive out.
	NoSeed bool
}

// node is a VM under test. A failed test prints its console and its journal.
type node struct {
	*vm.Machine
	t     testing.TB
	key   vm.Key
	shell *vm.Shell
}

// testKey is the SSH key that every node is reached with.
func testKey(t testing.TB) vm.Key {
	t.Helper()
	key, err := vm.LoadKey(filepath.Join(shared, "id_ed25519"))
	check(t, err)
	return key
}

// boot starts a VM and returns at once.
func boot(t testing.TB, m machine) *node {
	t.Helper()
	m.Dir, m.Arch, m.Offline = t.TempDir(), cmp.Or(m.Arch, "amd64"), true
	n := &node{t: t, key: testKey(t)}
	if m.Image != "" {
		m.Disk = filepath.Join(m.Dir, "disk.qcow2")
		check(t, vm.CreateDisk(m.Disk, m.Image, diskSize))
	}
	if !m.NoSeed && m.Seed == "" {
		files := map[string]string{"user-data": "", "meta-data": fmt.Sprintf("instance-id: test\npublic-keys: [%q]\n", n.key.Public())}
		maps.Copy(files, m.Files)
		m.Seed = filepath.Join(m.Dir, "seed.iso")
		command(t, "xorrisofs", "-quiet", "-J", "-r", "-V", "cidata", "-o", m.Seed, folder(t, files))
	}
	n.start(m.Options)
	t.Cleanup(func() {
		if t.Failed() {
			printLogs(t, n.ConsoleLog(), n.try)
		}
		n.Kill()
	})
	return n
}

// start powers on a VM that is off. Pass n.Options, changed or not, to boot the same disk again.
func (n *node) start(options vm.Options) {
	n.t.Helper()
	var err error
	n.shell = nil
	n.Machine, err = vm.Start(options)
	check(n.t, err)
}

// powerOff presses the power button and waits for the node to go off by itself.
func (n *node) powerOff() {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), bootTimeout)
	defer cancel()
	check(n.t, n.PowerOff(ctx))
}

// forward lets a guest reach a loopback server of the test's at an address such as 10.0.2.100:80.
func forward(guestAddress, hostAddress string) string {
	return fmt.Sprintf("guestfwd=tcp:%s-cmd:socat - TCP:%s", guestAddress, hostAddress)
}

var terminalCodes = regexp.MustCompile(`\x1b(\[[0-9;?=!]*[a-zA-Z]|[\]P][^\a\x1b]*(\a|\x1b\\)|[a-zA-Z])|\r`)

// console returns what the serial console has shown since power-on.
func (n *node) console() string { return readConsole(n.ConsoleLog()) }

func readConsole(log string) string {
	text, _ := os.ReadFile(log)
	return terminalCodes.ReplaceAllString(string(text), "")
}

// await is eventually, but gives up at once if the VM has gone.
func (n *node) await(what string, timeout time.Duration, try func() error) {
	n.t.Helper()
	eventually(n.t, what, timeout, func() error {
		select {
		case <-n.Exited():
			if err := try(); err != nil {
				n.t.Fatalf("%s: the VM is off: %v", what, errors.Join(n.Err(), err))
			}
			return nil
		default:
			return try()
		}
	})
}

// waitConsole waits for a pattern on the console, and returns its submatches.
func (n *node) waitConsole(pattern string) (match []string) {
	n.t.Helper()
	n.await("console shows "+pattern, bootTimeout, func() error {
		if match = regexp.MustCompile(pattern).FindStringSubmatch(n.console()); match == nil {
			return errors.New("not shown")
		}
		return nil
	})
	return match
}

func (n *node) waitSSH() {
	n.t.Helper()
	n.await("SSH", bootTimeout, func() error {
		if strings.Contains(n.console(), cannotBoot) {
			n.t.Fatal("the init has given up")
		}
		_, err := n.try("true")
		return err
	})
}

// feed runs a command as the login user with the given input, logging in if need be.
func (n *node) feed(script string, stdin io.Reader) (out string, err error) {
	if n.shell == nil {
		if n.shell, err = n.Login(n.key); err != nil {
			return "", err
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	out, err = n.shell.Run(ctx, script, stdin)
	if _, exited := errors.AsType[exitError](err); err != nil && !exited {
		_ = n.shell.Close()
		n.shell = nil
	}
	return strings.TrimSpace(out), err
}

type exitError interface {
	error
	ExitStatus() int
}

func (n *node) try(script string) (string, error) { return n.feed(script, nil) }

// run is try for a command that must succeed.
func (n *node) run(script string) string {
	n.t.Helper()
	out, err := n.try(script)
	if err != nil {
		n.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

// write puts a file on the node as root.
func (n *node) write(path, text string) {
	n.t.Helper()
	_, err := n.feed(fmt.Sprintf("sudo install -D -m 600 /dev/stdin '%s'", path), strings.NewReader(text))
	check(n.t, err)
}

// cluster waits for a server's kubeconfig, and reaches its API from outside.
func (n *node) cluster() cluster {
	n.t.Helper()
	c := cluster{n.t, filepath.Join(n.Dir, "kubeconfig")}
	n.await("kubeconfig", readyTimeout, func() error {
		if _, err := n.try("true"); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(context.Background(), readyTimeout)
		defer cancel()
		config, err := n.Kubeconfig(ctx, n.shell)
		return cmp.Or(err, os.WriteFile(c.kubeconfig, config, 0o600))
	})
	return c
}

func printLogs(t testing.TB, consoleLog string, try func(script string) (string, error)) {
	lines := strings.Split(readConsole(consoleLog), "\n")
	t.Logf("console:\n%s", strings.Join(lines[max(len(lines)-120, 0):], "\n"))
	out, err := try("sudo kiln-node status; systemctl --failed --no-legend; " +
		"sudo journalctl -b -q -o short-monotonic -n 80 -u 'kiln*'; sudo journalctl -b -q -o short-monotonic -n 40 -u k3s | cut -c1-400")
	t.Logf("node (%v):\n%s", err, out)
}

// cluster is a Kubernetes API, reached with the image's own kubectl run on the host.
type cluster struct {
	t          testing.TB
	kubeconfig string
}

func (c cluster) try(args ...string) (string, error) {
	c.t.Helper()
	kubectl := filepath.Join(shared, "kubectl")
	if _, err := os.Stat(kubectl); err != nil {
		root := extractRoot(c.t, quickstart(c.t, "vm-"+runtime.GOARCH))
		check(c.t, os.Rename(filepath.Join(root, layout.K3sBinDir, "k3s"), kubectl))
	}
	out, err := tryCommand(kubectl, append([]string{"--kubeconfig", c.kubeconfig, "--cache-dir", c.kubeconfig + ".cache", "--request-timeout=60s"}, args...)...)
	return strings.TrimSpace(out), err
}

func (c cluster) kubectl(args ...string) string {
	c.t.Helper()
	out, err := c.try(args...)
	check(c.t, err)
	return out
}

// await waits for a kubectl command to succeed with the wanted text in its output.
func (c cluster) await(what, want string, args ...string) {
	c.t.Helper()
	eventually(c.t, what, readyTimeout, func() error { return holds(want)(c.try(args...)) })
}

func (c cluster) apply(manifest string) {
	c.t.Helper()
	c.await("apply", "", "apply", "--validate=false", "-f", folder(c.t, map[string]string{"objects.yaml": manifest}))
}

func (c cluster) waitReady(name string) {
	c.t.Helper()
	c.await("node "+name+" Ready", "True", "get", "node", name, "-o", `jsonpath={.status.conditions[?(@.type=="Ready")].status}`)
}
