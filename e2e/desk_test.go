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
	return &operator{t, folder(t, files), user.Config, user}
}

func (o *operator) file() string { return filepath.Join(o.dir, "cluster.yaml") }

// try returns the standard output, and then all that was printed. The test's log gets the progress as it comes.
func (o *operator) try(args ...string) (out, all string, _ error) {
	var stdout, stderr strings.Builder
	flags := []string{"--cluster", o.file(), "--identity", o.user.KeyFile, "--ssh-config", o.sshConfig}
	cmd := exec.Command(kilnProgram(), append(args, flags...)...)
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

// awaitHealth waits until each of these nodes has been seen Ready on the file's config.
func (o *operator) awaitHealth(nodes ...string) {
	o.t.Helper()
	poll(o.t, "the nodes are Ready on the file's config", readyTimeout, time.Second, func() (err error) {
		var status desk.Status
		check(o.t, json.Unmarshal([]byte(o.run(0, "status --json "+strings.Join(nodes, " "))), &status))
		nodes = nil
		for _, n := range status.Nodes {
			if !n.Ready || n.Config != desk.Current || !n.Report.K3s.Proven {
				nodes = append(nodes, n.Name)
				err = fmt.Errorf("%s: %s; its config is %s\n%s", n.Name, n.Reason, n.Config, n.Faults)
			}
		}
		if err != nil {
			o.t.Log(err)
			time.Sleep(15 * time.Second) // each look costs a node a login
		}
		return err
	})
}

// frugalServers turns off what no step needs, and keeps the rest from giving up on VMs that share two processors.
const frugalServers = `k3s:
  config:
    disable-cloud-controller: true
    disable-kube-proxy: true
    disable-network-policy: true
    disable-scheduler: true
    egress-selector-mode: disabled
    etcd-arg: [heartbeat-interval=1000, election-timeout=10000]
    kube-controller-manager-arg:
      [leader-elect-lease-duration=300s, leader-elect-renew-deadline=240s, leader-elect-retry-period=30s]
# A server ends while there is none to join, and its restarts would starve the first.
write_files: [{path: /etc/systemd/system/k3s.service.d/pause.conf, content: "[Service]\nRestartSec=15s\n"}]
`

// haCluster is examples/ha as VMs.
type haCluster struct {
	*operator
	*session
	// files are those that the nodes run on.
	files map[string]string
}

// bootExample leaves out the lines of the cluster file that without matches.
func bootExample(t *testing.T, without string) *haCluster {
	// No step needs a pod, and each would slow all.
	spec := command(t, "cat", "../examples/ha/kiln.yaml")
	image := build(t, map[string]string{
		"kiln.yaml": regexp.MustCompile(`(?m)^components:.*`).ReplaceAllString(spec, "components: []"),
	})
	text := regexp.MustCompile(without).ReplaceAllString(command(t, "cat", "../examples/ha/cluster.yaml"), "")
	c := &haCluster{files: map[string]string{
		"cluster.yaml": text + "config: [common.yaml]\nserverConfig: [servers.yaml]\n",
		"common.yaml":  kubeletSetting("max-pods=110"), "servers.yaml": frugalServers,
	}}
	c.operator = newOperator(t, c.files)
	c.session = launch(t, image, t.TempDir(),
		"--cluster", c.file(), "--identity", c.user.KeyFile, "--cpus", "1", "--memory", "1536")
	c.files["cluster.yaml"] = command(t, "cat", c.file()) // it now names its secrets
	c.sshConfig = tempFile(t, "ssh_config", fmt.Sprintf("ConnectTimeout 60\nInclude %q\n", c.session.dir+"/ssh_config"))
	c.step(t, "all are Ready", "common.yaml", "", "", func(*testing.T) { c.awaitHealth() })
	return c
}

func kubeletSetting(setting string) string {
	return "k3s: {config: {kubelet-arg: [" + setting + "]}}\n"
}

// step runs a subtest with old replaced by text in a file, and then restores the files.
func (c *haCluster) step(t *testing.T, name, file, old, text string, run func(*testing.T)) {
	t.Run(name, func(step *testing.T) {
		c.t = step
		writeFiles(step, c.operator.dir, map[string]string{file: strings.Replace(c.files[file], old, text, 1)})
		run(step)
	})
	c.t = t
	writeFiles(t, c.operator.dir, c.files)
}

func (c *haCluster) fetchKubeconfig() string {
	return c.run(0, "kubeconfig", `server: https://192\.0\.2\.10:6443`)
}

// awaitAtVIP runs kubectl on the agent, as only the VMs reach the virtual IP.
func (c *haCluster) awaitAtVIP(t *testing.T, kubeconfig, args, want string) {
	t.Helper()
	poll(t, "kubectl "+args, 3*time.Minute, 20*time.Second, func() error {
		cmd := exec.Command("ssh", c.sshArgs("a1", "cat >kubeconfig && kubectl --kubeconfig kubeconfig "+args)...)
		cmd.Stdin = strings.NewReader(kubeconfig)
		out, err := cmd.CombinedOutput()
		return holds(want)(string(out), err)
	})
}

func (c *haCluster) wantPods(t *testing.T, limits string) {
	c.awaitAtVIP(t, c.fetchKubeconfig(), "get nodes -o 'jsonpath={..capacity.pods}'", limits)
}

// blank erases nodes, and waits until they have booted with new identities.
func (c *haCluster) blank(t *testing.T, nodes ...string) {
	old := map[string]string{}
	for _, node := range nodes {
		old[node] = c.ssh(node, "cat /etc/machine-id")
		out, err := c.trySSH(node, "sudo kiln-node reset --yes")
		t.Log(out, err) // the reboot may cut the connection
	}
	for _, node := range nodes {
		poll(t, node+" is blank", readyTimeout, 15*time.Second, func() error {
			_, err := c.trySSH(node, fmt.Sprintf("! grep -q %s /etc/machine-id && test -e /run/kiln/k3s/env", old[node]))
			return err
		})
	}
}

// TestAClusterFromOneFile changes settings on two of the example's nodes, as a restart of k3s beside two more
// emulated servers takes too long. TestAdoptAndRotate restarts the members of etcd in turn, in namespaces.
func TestAClusterFromOneFile(t *testing.T) {
	c := bootExample(t, `.*name: s[23],.*`)
	c.files["common.yaml"] = kubeletSetting("max-pods=50")
	c.step(t, "a kubelet setting", "common.yaml", "", "", func(t *testing.T) {
		c.run(0, "apply", `\+ k3s kubelet-arg: max-pods=50`, `(?s)s1: done.*a1: done`)
		c.wantPods(t, "50 50")
	})
	c.step(t, "a deadly setting", "common.yaml", "=50", "=many", func(*testing.T) {
		c.run(1, "apply", `s1: rolled back .* kubelet-arg.*; it is back`, "stopped after 0 of 2 nodes")
	})
	// The gateway is in this network, and the server is not.
	c.step(t, "a wrong address", "cluster.yaml", "role: agent", "role: agent, address: 192.0.2.2/30", func(*testing.T) {
		c.awaitHealth("s1") // a node is held only to the peers that it has just reached
		c.run(1, "apply", "a1: .*; it is back on its earlier config", "stopped after 0 of 1 node")
	})
	c.step(t, "both are back", "common.yaml", "", "", func(*testing.T) {
		c.awaitHealth()
		c.run(0, "apply", "s1, a1: no change")
	})
	c.step(t, "a scheduled backup", "common.yaml", "", "", func(t *testing.T) {
		const script = "systemctl is-active kiln-backup.timer && sudo systemctl start kiln-backup && " +
			"sudo ls /var/lib/kiln/backups"
		check(t, holds(".tar.zst.age")(c.trySSH("s1", script)))
	})
	c.step(t, "a restore onto blank nodes", "common.yaml", "", "", func(t *testing.T) {
		kubeconfig := c.fetchKubeconfig()
		c.awaitAtVIP(t, kubeconfig, "create configmap old", "created")
		backup := strings.TrimSpace(c.run(0, "backup -o "+t.TempDir()))
		c.blank(t, "a1", "s1")
		c.run(0, "restore --yes "+backup, "s1 keeps what it held")
		c.awaitHealth()
		c.awaitAtVIP(t, kubeconfig, "get configmap old -o name", "configmap/old")
	})
}

func TestThreeServersFromOneFile(t *testing.T) {
	slowClocks(t)
	c := bootExample(t, `^$`)
	c.step(t, "a wrong address", "cluster.yaml", "192.0.2.12/24", "192.0.2.99/24", func(*testing.T) {
		c.run(1, "apply", "s2: etcd knows it by its present address", "no node was changed")
	})
	c.step(t, "status", "common.yaml", "", "", func(t *testing.T) {
		// A busy member may miss one look.
		table := regexp.MustCompile(`(?s)s1 +server\S* +ha 1\.0\.0 +current [^\n]* 3/3 .*a1 +agent +ha 1\.0\.0 +current`)
		eventually(t, "the table", bootTimeout, func() error {
			if out := c.run(0, "status"); !table.MatchString(out) || !strings.Contains(out, "server+vip") {
				return fmt.Errorf("it is\n%s", out)
			}
			return nil
		})
	})
	c.step(t, "kubeconfig", "common.yaml", "", "", func(t *testing.T) { c.wantPods(t, "110 110 110 110") })
	c.step(t, "backup", "common.yaml", "", "", func(t *testing.T) {
		// kiln has read it back before it gives it a name.
		_, err := os.Stat(strings.TrimSpace(c.run(0, "backup -o "+t.TempDir())))
		check(t, err)
	})
	c.step(t, "the first server's replacement joins", "common.yaml", "", "", func(t *testing.T) {
		c.blank(t, "s1")
		c.run(0, "remove s1", "s1 has left the cluster")
		const joined = "sudo grep -o 'https://[0-9.:]*' /var/lib/kiln/config.d/kiln-joined.yaml && " +
			"sudo journalctl -b -u k3s -o cat -g 'published local member'"
		poll(t, "s1 is a member", 2*readyTimeout, 30*time.Second, func() error {
			return holds("Name:s1-")(c.trySSH("s1", joined))
		})
		c.awaitHealth("s1")
	})
}
