//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"kiln/k3s"
)

// cluster is a Kubernetes API, reached with the image's own kubectl run on the host.
type cluster struct {
	t          testing.TB
	kubeconfig string
}

// cluster waits for a server's kubeconfig, and reaches its API from outside.
func (n *node) cluster() cluster {
	n.t.Helper()
	n.waitSSH()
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

func kubectlProgram() string { return filepath.Join(shared, "kubectl") }

func (c cluster) try(args ...string) (string, error) {
	c.t.Helper()
	if _, err := os.Stat(kubectlProgram()); err != nil {
		root := extractRoot(c.t, quickstart(c.t, "vm-"+runtime.GOARCH))
		check(c.t, os.Rename(filepath.Join(root, k3s.K3s.Program()), kubectlProgram()))
	}
	flags := []string{"--kubeconfig", c.kubeconfig, "--cache-dir", c.kubeconfig + ".cache", "--request-timeout=60s"}
	out, err := tryCommand(kubectlProgram(), append(flags, args...)...)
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

// awaitExactly waits for a kubectl command to print the wanted text and no more.
func (c cluster) awaitExactly(want string, args ...string) {
	c.t.Helper()
	eventually(c.t, fmt.Sprintf("the cluster holds %q", want), readyTimeout, func() error {
		out, err := c.try(args...)
		if err == nil && out != want {
			return fmt.Errorf("it holds %q", out)
		}
		return err
	})
}

// watch waits for an object, such as pod/probe, to meet a condition of `kubectl wait`.
func (c cluster) watch(object, condition string) {
	c.t.Helper()
	c.await(object+" has "+condition, "condition met", "wait", object, "--for="+condition, "--timeout=50s")
}

func (c cluster) waitReady(name string) {
	c.t.Helper()
	c.watch("node/"+name, "condition=Ready")
}

func (c cluster) apply(manifest string) {
	c.t.Helper()
	c.await("apply", "", "apply", "--validate=false", "-f", folder(c.t, map[string]string{"objects.yaml": manifest}))
}

const probePod = `apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Mi}}
---
apiVersion: v1
kind: Pod
metadata: {name: probe}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: probe
      image: kiln.local/busybox:1
      command: [sh, -c, "trap exit TERM; sleep 86400 & wait"]
      volumeMounts: [{name: data, mountPath: /data}]
  volumes:
    - {name: data, persistentVolumeClaim: {claimName: data}}
`

// storeNote starts the probe pod, and writes a file to its volume.
func (c cluster) storeNote() {
	c.t.Helper()
	c.apply(probePod)
	c.watch("pod/probe", "condition=Ready")
	c.await("a file in a volume", "", "exec", "probe", "--", "sh", "-c", "echo kept > /data/note && sync")
}

func (c cluster) awaitNote() {
	c.t.Helper()
	c.await("the volume's file", "kept", "exec", "probe", "--", "cat", "/data/note")
}
