//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"kiln/cluster/desk"
	"kiln/cluster/remote/sshtest"
)

// operator runs kiln's commands on a cluster file.
type operator struct {
	t              testing.TB
	dir, sshConfig string
	user           *sshtest.Desk
}

func newOperator(t testing.TB, files map[string]string) *operator {
	user := sshtest.NewDesk(t)
	t.Setenv("KILN_IDENTITY", user.KeyFile)
	return &operator{t, folder(t, files), user.Config, user}
}

func (o *operator) file() string { return filepath.Join(o.dir, "cluster.yaml") }

// try returns the standard output, and then all that was printed. The test's log gets the progress as it comes.
func (o *operator) try(args ...string) (out, all string, _ error) {
	var stdout, stderr strings.Builder
	cmd := exec.Command(kilnProgram(), append(args, "--cluster", o.file(), "--ssh-config", o.sshConfig)...)
	cmd.Stdout, cmd.Stderr = &stdout, io.MultiWriter(&stderr, o.t.Output())
	began := time.Now()
	err := cmd.Run()
	o.t.Logf("kiln %s took %s", strings.Join(args, " "), time.Since(began).Round(time.Second))
	return stdout.String(), stdout.String() + stderr.String(), err
}

// run checks a command's exit status, and patterns in all that it prints.
func (o *operator) run(status int, line string, patterns ...string) string {
	o.t.Helper()
	out, all, err := o.try(strings.Fields(line)...)
	if got := fmt.Sprint(err); (err == nil) != (status == 0) || err != nil && got != fmt.Sprint("exit status ", status) {
		o.t.Fatalf("kiln %s: %s, want status %d:\n%s", line, got, status, all)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(all) {
			o.t.Errorf("kiln %s: want %q in:\n%s", line, pattern, all)
		}
	}
	return out
}

// awaitHealth waits until every node is Ready on the file's config.
func (o *operator) awaitHealth() {
	o.t.Helper()
	poll(o.t, "all nodes are Ready on the file's config", readyTimeout, 30*time.Second, func() error {
		var status desk.Status
		check(o.t, json.Unmarshal([]byte(o.run(0, "status --json")), &status))
		for _, n := range status.Nodes {
			if !n.Ready || n.Config != desk.Current || !n.Report.K3s.Proven {
				return fmt.Errorf("%s: %s; its config is %s\n%s", n.Name, n.Reason, n.Config, n.Faults)
			}
		}
		return nil
	})
}

// patientServers keeps etcd and the controllers from giving up on VMs that share too few processors.
const patientServers = `k3s:
  config:
    etcd-arg: [heartbeat-interval=1000, election-timeout=10000]
    kube-controller-manager-arg: &lease
      [leader-elect-lease-duration=120s, leader-elect-renew-deadline=100s, leader-elect-retry-period=20s]
    kube-scheduler-arg: *lease
    kube-cloud-controller-manager-arg: *lease
`

func TestAClusterFromOneFile(t *testing.T) {
	example := func(name string) string { return command(t, "cat", "../examples/ha/"+name) }
	// No step needs a pod, and each would slow all.
	image := build(t, map[string]string{
		"kiln.yaml": regexp.MustCompile(`(?m)^components:.*`).ReplaceAllString(example("kiln.yaml"), "components: []"),
	})
	const login = "ssh_authorized_keys: []\n"
	o := newOperator(t, map[string]string{
		"cluster.yaml": example("cluster.yaml") + "config: [common.yaml]\nserverConfig: [servers.yaml]\n",
		"common.yaml":  login, "servers.yaml": patientServers,
	})
	s := launch(t, image, t.TempDir(), "--cluster", o.file(), "--cpus", "1", "--memory", "1536")
	o.sshConfig = tempFile(t, "ssh_config", fmt.Sprintf("ConnectTimeout 60\nInclude %q\n", s.dir+"/ssh_config"))
	o.awaitHealth()
	o.run(0, "status", `s1 +server\S* +ha 1\.0\.0 +current`, `a1 +agent +ha 1\.0\.0 +current`)
	o.run(0, "apply --dry-run", "s1, s2, s3, a1: no change")

	setPods := func(limit string) {
		setting := "k3s: {config: {kubelet-arg: [max-pods=" + limit + "]}}"
		writeFiles(t, o.dir, map[string]string{"common.yaml": login + setting})
	}
	setPods("50")
	o.run(0, "apply --node-timeout=30m", `\+ k3s kubelet-arg: max-pods=50`, `(?s)(s\d: done.*){3}a1: done`)

	// Only the VMs reach the virtual IP.
	kubeconfig := o.run(0, "kubeconfig", `server: https://192\.0\.2\.10:6443`)
	wantPods := func() {
		t.Helper()
		poll(t, "each node takes 50 pods", readyTimeout, 30*time.Second, func() error {
			const get = "cat >kubeconfig && kubectl --kubeconfig kubeconfig get nodes -o 'jsonpath={..capacity.pods}'"
			cmd := exec.Command("ssh", s.sshArgs("a1", get)...)
			cmd.Stdin = strings.NewReader(kubeconfig)
			out, err := cmd.CombinedOutput()
			return holds("50 50 50 50")(string(out), err)
		})
	}
	wantPods()

	backup, err := os.Stat(strings.TrimSpace(o.run(0, "backup -o "+t.TempDir())))
	check(t, err)
	t.Logf("the backup has %d bytes", backup.Size())

	// The gateway is in this network, and no server is.
	right := command(t, "cat", o.file())
	move := func(old, text string) {
		writeFiles(t, o.dir, map[string]string{"cluster.yaml": strings.Replace(right, old, text, 1)})
	}
	move("192.0.2.12/24", "192.0.2.99/24")
	o.run(1, "apply", "s2: etcd knows it by its present address", "no node was changed")
	move("role: agent", "role: agent, address: 192.0.2.2/30")
	o.run(1, "apply --node-timeout=30m", "a1: .*; it is back on its earlier config", "stopped after 0 of 1 node")
	move("", "")

	setPods("many")
	o.run(1, "apply --node-timeout=30m", `s\d: rolled back .* kubelet-arg.*; it is back`, "stopped after 0 of 4 nodes")
	setPods("50")
	o.awaitHealth()
	o.run(0, "apply", "s1, s2, s3, a1: no change")
	o.run(0, "status", `server\+vip`, ` 3/3 `)
	wantPods()
}
