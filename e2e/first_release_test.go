//go:build e2e

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"kiln/cluster/vm"
	"kiln/internal/layout"
	"kiln/k3s/recipe"
)

const firstRelease = "db3ecbc"

// buildFirstRelease compiles that release's kiln from git.
func buildFirstRelease(t *testing.T) string {
	dir := filepath.Join(shared, firstRelease)
	check(t, os.Mkdir(dir, 0o755))
	command(t, "git", "-C", "..", "archive", "-o", dir+".tar", firstRelease)
	command(t, "tar", "-xf", dir+".tar", "-C", dir)
	command(t, "go", "build", "-C", dir, "./cmd/kiln")
	return filepath.Join(dir, "kiln")
}

// relabelK3s returns a function that gives the spec of an image's k3s under another version. That
// tries kiln's part in a change of k3s, though not a real migration, and compiles nothing.
func (s *site) relabelK3s(image string) func(kubeVersion string) string {
	root := extractRoot(s.t, image)
	k3s := filepath.Join(root, layout.K3sBinDir, "k3s")
	program, err := os.ReadFile(k3s)
	check(s.t, errors.Join(err, os.Rename(k3s, filepath.Join(shared, "kubectl"))))
	for _, dir := range []string{layout.K3sBinDir, layout.PackagedDir} {
		to := filepath.Join(s.dir, "beside-k3s", dir)
		check(s.t, errors.Join(os.MkdirAll(filepath.Dir(to), 0o755), os.Rename(filepath.Join(root, dir), to)))
	}
	return func(kubeVersion string) string {
		other := kubeVersion + recipe.Version[len(kubeVersion):]
		check(s.t, os.WriteFile(filepath.Join(s.dir, "k3s"), bytes.ReplaceAll(program, []byte(recipe.Version), []byte(other)), 0o755))
		return "k3s: {source: file, path: k3s}\nfiles: beside-k3s\nimages: [kiln.local/busybox:1]\n"
	}
}

func TestFromTheFirstReleaseAndBack(t *testing.T) {
	s := newSite(t, "vm-amd64")
	s.kiln = buildFirstRelease(t)
	first := s.publish("1.0.0", "k3s: {source: build}\ncomponents: [local-storage, runtimes]\n", nil)
	s.kiln = kilnProgram()
	withK3s := s.relabelK3s(first)
	s.publish("2.0.0", withK3s("v1.35.2")+"components: [local-storage]\n", nil)
	s.publish("3.0.0", withK3s("v1.36.1")+"components: [local-storage]\n", nil)
	t.Run("booted", func(t *testing.T) {
		s.t = t
		j := &journey{site: s, n: s.boot(first, "hostname: edge\nupgrade: {deadline: 15m}\n"+
			"k3os: {k3s_args: [server, --pause-image="+recipe.PauseImage+"]}\n", vm.Options{})}
		j.storeData()
		j.step("a panic on trial across a minor version loses no write", j.panicOnTrial)
		j.step("a rollout to the present code", j.rollOut)
		j.step("a Node object cannot ask for an older image", j.askForOlder)
		j.step("a cut download keeps the way back", j.cutDownload)
		j.step("a rollback to the first release", j.rollBack)
	})
}

// journey is one node on its way through images.
type journey struct {
	*site
	n        *node
	c        cluster
	identity string
	// written are the ConfigMaps that the API has acknowledged.
	written []string
}

func (j *journey) step(name string, run func()) {
	parent := j.t
	defer func() { j.t, j.n.t, j.c.t = parent, parent, parent }()
	parent.Run(name, func(t *testing.T) {
		j.t, j.n.t, j.c.t = t, t, t
		defer func() {
			if t.Failed() {
				printLogs(t, j.n.ConsoleLog(), j.n.try)
			}
		}()
		run()
	})
}

func (j *journey) readIdentity() string {
	return j.n.run(identityScript) + j.c.kubectl("get", "node/edge", "pod/probe", "pvc/data", "-o", "jsonpath={..metadata.uid}")
}

func (j *journey) storeData() {
	j.c = j.n.cluster()
	j.c.waitReady("edge")
	j.c.apply(probePod)
	j.c.await("a file in a volume", "", "exec", "probe", "--", "sh", "-c", "echo kept > /data/note && sync")
	j.identity = j.readIdentity()
	check(j.t, j.write("first"))
}

// write tries to store one object from outside, and one from the node.
func (j *journey) write(name string) error {
	_, outside := j.c.try("create", "configmap", name+"-outside", "--request-timeout=10s")
	out, inside := j.n.try("kubectl create configmap " + name + "-inside 2>&1")
	for suffix, err := range map[string]error{"-outside": outside, "-inside": inside} {
		if err == nil {
			j.written = append(j.written, name+suffix)
		}
	}
	j.t.Logf("writing %s: from outside %v; from the node %s", name, outside, out)
	return errors.Join(outside, inside)
}

func (j *journey) wantAllKept() {
	j.t.Helper()
	j.c.await("the API", "ok", "get", "--raw", "/readyz")
	if _, err := j.c.try(append([]string{"get", "configmap"}, j.written...)...); err != nil {
		j.t.Errorf("an acknowledged write is lost: %v", err)
	}
	if now := j.readIdentity(); now != j.identity {
		j.t.Errorf("the node is\n%s\nwant\n%s", now, j.identity)
	}
	check(j.t, holds("kept")(j.n.try("sudo sh -c 'cat /var/lib/rancher/k3s/storage/*/note'")))
}

func (j *journey) panicOnTrial() {
	j.stage(j.n, "3.0.0")
	j.n.reboot("sudo reboot")
	j.n.await("the new k3s's API", readyTimeout, func() error { _, err := j.n.try("systemctl is-active k3s"); return err })
	if j.write("on-trial") == nil {
		j.t.Error("the API takes writes that a fallback would lose")
	}
	status := j.n.run("kiln-node status")
	if !strings.Contains(status, "on trial") || !strings.Contains(status, "v1.36.1") {
		j.t.Errorf("the status is\n%s", status)
	}
	j.n.run("sudo systemd-run --quiet sh -c 'sleep 2; echo c > /proc/sysrq-trigger'")
	j.n.shell = nil
	j.n.waitConsole(`(?s)Kernel panic.*kiln: starting edge 1\.0\.0`)
	if last := j.n.awaitOutcome("3.0.0", "1.0.0").Upgrade.Last; last.Result != "fell back" {
		j.t.Errorf("the outcome is %+v", last)
	}
	j.wantAllKept()
}

func (j *journey) rollOut() {
	j.n.await("the kubelet", readyTimeout, func() error {
		return holds(j.n.run("cat /proc/sys/kernel/random/boot_id"))(j.c.try("get", "node/edge", "-o", "jsonpath={..bootID}"))
	})
	j.c.waitReady("edge")
	out, err := exec.Command(kilnProgram(), "rollout", "-f", j.spec(), "--kubeconfig", j.c.kubeconfig, "--node-timeout=20m", repository+":2.0.0").CombinedOutput()
	j.t.Logf("%s", out)
	j.n.shell = nil
	check(j.t, err)
	phases := regexp.MustCompile(`(?s)edge: fetching.*edge: rebooting.*edge: runs edge 2.0.0.*waiting for runtimes`)
	if clientGo := regexp.MustCompile(`(?m)^[IWE]\d{4} `); !phases.Match(out) || clientGo.Match(out) {
		j.t.Error("the rollout has not shown its phases, or has shown client-go's log")
	}
	if classes := j.c.kubectl("get", "runtimeclasses", "-o", "name"); classes != "" {
		j.t.Errorf("the rollout has ended before these have gone:\n%s", classes)
	}
	j.wantAllKept()
	check(j.t, j.write("second"))
	if left := j.n.run("grep -e trial-scratch -e k3s.yaml /proc/mounts; sudo ls -d /var/lib/rancher/k3s/server/trial-scratch 2>/dev/null; true"); left != "" {
		j.t.Errorf("the rehearsal has left\n%s", left)
	}
}

func (j *journey) askForOlder() {
	check(j.t, holds("edge 2.0.0, slot")(j.n.try("kiln-node status")))
	j.c.kubectl("annotate", "node", "edge", fmt.Sprintf(`kiln/request={"format":1,"id":"older","reference":"%s:1.0.0","allowOlder":true}`, repository))
	defer j.c.kubectl("annotate", "node", "edge", "kiln/request-")
	j.n.await("the refusal", bootTimeout, func() error {
		return holds("needs the signing key")(j.c.try("get", "node", "edge", "-o", "jsonpath={.metadata.annotations.kiln/status}"))
	})
}

func (j *journey) cutDownload() {
	check(j.t, holds("edge 2.0.0, slot")(j.n.try("kiln-node status")))
	j.registry.Break(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Header.Get("Range") != "" {
			http.NotFound(w, r)
			return
		}
		server.ServeHTTP(w, r)
	})
	j.n.run("sudo systemd-run --quiet sh -c 'kiln-node upgrade --no-reboot " + repository + ":3.0.0 >/run/cut.log 2>&1'")
	j.n.await("the phase", bootTimeout, func() error { return holds("fetching edge 3.0.0")(j.n.try("kiln-node status")) })
	j.n.await("the failure", bootTimeout, func() error { return holds("does not have it")(j.n.try("cat /run/cut.log")) })
	check(j.t, holds("to edge 1.0.0")(j.n.try("kiln-node status")))
}

func (j *journey) rollBack() {
	j.n.reboot("sudo kiln-node rollback")
	j.n.awaitOutcome("1.0.0", "1.0.0")
	j.wantAllKept()
	j.c.await("the volume's file", "kept", "exec", "probe", "--", "cat", "/data/note")
	j.c.await("the first release's components", "runtimeclass", "get", "runtimeclasses", "-o", "name")
}
