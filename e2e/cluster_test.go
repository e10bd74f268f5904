//go:build e2e

package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

const podOnNode = `apiVersion: v1
kind: Pod
metadata: {name: on-%s}
spec:
  nodeName: %[1]s
  terminationGracePeriodSeconds: 1
  containers:
    - name: web
      image: kiln.local/busybox:1
      command: [sh, -c, "echo from %[1]s > /tmp/index.html && exec httpd -f -h /tmp"]
---
`

// tunnelConfig leads a node to the registry at the end of tunnel.
const tunnelConfig = "k3s: {registries: {mirrors: {registry.example: {endpoint: ['http://127.0.0.1:5000']}}}}\n"

// tunnel lets a node reach a server of the test's, until it reboots.
func (s *session) tunnel(node, address string) {
	cmd := exec.CommandContext(s.t.Context(), "ssh", s.sshArgs("-N", "-R", "5000:"+address, node)...)
	check(s.t, cmd.Start())
	s.t.Cleanup(func() { _ = cmd.Wait() }) // the reboot or the test's end has ended it
	eventually(s.t, "a tunnel to "+node, bootTimeout, func() error {
		return holds("200")(s.trySSH(node, "curl -si http://127.0.0.1:5000/v2/"))
	})
}

func TestTwoVMsFormAClusterAndRollOut(t *testing.T) {
	const spec = "k3s: {source: build}\nimages: [kiln.local/busybox:1]\n"
	site := newSite(t, "vm-amd64")
	first := site.publish("1.0.0", spec, map[string]string{"config.yaml": tunnelConfig})
	site.publish("2.0.0", spec+"components: [runtimes]\n", nil)
	site.publish("3.0.0", site.withK3s("failing", exits), nil)

	s := launch(t, first, t.TempDir(), "--nodes", "2", "--cpus", "1", "--config", filepath.Join(site.dir, "config.yaml"))
	s.apply(fmt.Sprintf(podOnNode, "node1") + fmt.Sprintf(podOnNode, "node2"))
	s.watch("pod/on-node2", "jsonpath={.status.phase}=Running")
	address := s.kubectl("get", "pod", "on-node2", "-o", "jsonpath={.status.podIP}")
	s.await("its page on the server", "from node2",
		"exec", "on-node1", "--", "wget", "-qO-", "-T", "10", "http://"+address)

	rollOut := func(version string, flags ...string) (string, error) {
		args := []string{"rollout", "-f", site.spec(), "--kubeconfig", s.kubeconfig, repository + ":" + version}
		return tryCommand(kilnProgram(), append(args, flags...)...)
	}
	wantNodes := func(want string) {
		t.Helper()
		s.await("the nodes are "+want, want, "get", "nodes", "-o",
			"jsonpath={range .items[*]}[{.metadata.labels.kiln/version}{.spec.unschedulable}]{end}")
	}
	check(t, holds("+runtimes")(rollOut("2.0.0", "--dry-run")))
	wantNodes("[1.0.0][1.0.0]")
	s.tunnel("node1", site.registry.Host)
	s.tunnel("node2", site.registry.Host)
	began := time.Now()
	plan, err := rollOut("2.0.0", "--force", "--node-timeout=20m")
	check(t, err)
	t.Logf("rolled out in %s:\n%s", time.Since(began).Round(time.Second), plan)
	wantNodes("[2.0.0][2.0.0]")

	const store = "sudo install -D -m 600 /dev/stdin /var/lib/kiln/config.d/deadline.yaml"
	s.ssh("node1", "echo '"+shortDeadline+"' | "+store+" && sudo kiln-node apply")
	s.tunnel("node1", site.registry.Host)
	agentBoot := s.ssh("node2", bootIDScript)
	_, err = rollOut("3.0.0", "--node-timeout=20m")
	check(t, holds("stopped at node1: its upgrade fell back")(fmt.Sprint(err), nil))
	wantNodes("[2.0.0][2.0.0]")
	check(t, holds(agentBoot)(s.trySSH("node2", bootIDScript)))
}
