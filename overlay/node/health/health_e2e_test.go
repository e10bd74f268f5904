//go:build e2e && linux

package health

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"kiln/e2e/k3stest"
	"kiln/internal/kube"
	"kiln/k3s"
	"kiln/k3s/resolve"
	"kiln/overlay/node/addons/addonstest"
	"kiln/overlay/node/addons/manifests"
	"kiln/overlay/node/report"
	"kiln/overlay/node/supervisor"
)

func deployment(name, meta string) string {
	return fmt.Sprintf(`{"apiVersion": "apps/v1", "kind": "Deployment",
"metadata": {"name": %[1]q, "namespace": "default"%[2]s}, "spec": {"selector": {"matchLabels": {"app": %[1]q}},
"template": {"metadata": {"labels": {"app": %[1]q}}, "spec": {"containers": [{"name": "c", "image": "none"}]}}}}
`, name, meta)
}

const (
	chart = `{"apiVersion": "helm.cattle.io/v1", "kind": "HelmChart",
"metadata": {"name": "db", "namespace": "kube-system"}, "spec": {"chart": "db", "targetNamespace": "default"}}`
	ofRelease = `, "labels": {"app.kubernetes.io/managed-by": "Helm"},
"annotations": {"meta.helm.sh/release-name": "db", "meta.helm.sh/release-namespace": "default"}`
)

// TestHealthOfRealServers has no kubelet and no Helm, so it writes to the API what they would.
func TestHealthOfRealServers(t *testing.T) {
	network := k3stest.NewNetwork(t)
	s1, s2 := network.Server("s1"), network.Server("s2")
	s := Subject{Root: t.TempDir(), Node: "worker", Running: true}
	s.Image = addonstest.Image{Components: []string{"helm-controller"},
		Addons: map[string]string{"web": deployment("web", ""), "store": chart}}.Install(t, s.Root)
	layer := k3s.Layer{Args: []k3s.Value{{Text: "server"}, {Text: "--data-dir=" + s1.DataDir}}}
	s.Config = resolve.Config(k3s.Input{Layers: []k3s.Layer{layer}, Image: s.Image})
	_, err := manifests.Prepare(manifests.Config{Root: s.Root, Image: s.Image, K3s: s.Config})
	must(t, err)
	must(t, os.MkdirAll(filepath.Dir(s.Root+s1.DataDir), 0o700))
	must(t, os.Symlink(s1.DataDir, s.Root+s1.DataDir))
	write(t, s.Root+"/proc/sys/kernel/random/boot_id", "this\n")

	shows := func(texts ...string) (r report.Report) {
		t.Helper()
		k3stest.Eventually(t, time.Minute, func() error {
			r.K3s.State = supervisor.StateRunning
			r.Health = Check(t.Context(), s, func(ctx context.Context, network, address string) (net.Conn, error) {
				return s1.Dial(ctx, network, strings.Replace(address, "localhost", "127.0.0.1", 1))
			})
			shown := fmt.Sprint(r, r.Health.Pods)
			for _, text := range texts {
				if !strings.Contains(shown, text) {
					return fmt.Errorf("no %q in:\n%s", text, shown)
				}
			}
			return nil
		})
		return r
	}
	kubectl := func(args ...string) string {
		t.Helper()
		out, err := s1.Kubectl(args...)
		must(t, err)
		return out
	}
	flags := []string{"--token=test", "--disable-cloud-controller"}
	s1.Start(append(flags, "--cluster-init")...)
	s1.WaitReady()
	s2.Start(append(flags, "--server="+s1.URL())...)
	shows("not Ready: the cluster has no such Node", "members up, quorum holds")

	client := s1.Client()
	setStatus := func(path, status string) {
		t.Helper()
		must(t, client.Patch(t.Context(), path+"/status", kube.MergePatch, json.RawMessage(`{"status":`+status+`}`), nil))
	}
	kubelet := func(boot, conditions string) {
		setStatus("/api/v1/nodes/worker", `{"nodeInfo": {"bootID": "`+boot+`"}, "conditions": [`+conditions+`]}`)
	}
	const ready = `{"type": "Ready", "status": "True"}`
	must(t, client.Create(t.Context(), "/api/v1/nodes", json.RawMessage(`{"metadata": {"name": "worker"}}`)))
	kubelet("last", ready)
	shows("not Ready: the kubelet has not reported")
	kubelet("this", `{"type": "Ready", "status": "False", "message": "reason:NetworkPluginNotReady"}`)
	shows("not Ready: no pod network")
	kubelet("this", ready+`, {"type": "DiskPressure", "status": "True"}`)
	kubectl("cordon", "worker")
	shows("Health     Ready", "under DiskPressure", "kubectl uncordon worker")

	// More than a page.
	for i := range 26 {
		must(t, client.Create(t.Context(), "/apis/apps/v1/namespaces/default/deployments",
			json.RawMessage(deployment(fmt.Sprint("db", i), ofRelease))))
	}
	shows("[{store 0 26} {web 0 1}]", "see kubectl -n default describe deployment/web")
	var pods kube.List[kube.Task]
	k3stest.Eventually(t, time.Minute, func() error {
		err := client.Get(t.Context(), "/api/v1/pods?labelSelector=app%3Dweb", &pods)
		if len(pods.Items) == 0 {
			return errors.Join(errors.New("there is no pod"), err)
		}
		return nil
	})
	setStatus("/api/v1/namespaces/default/pods/"+pods.Items[0].Name, `{"phase": "Running", "conditions": [`+ready+`]}`)
	r := shows("{web 1 1}", "2 of 2 members up, quorum holds")
	if left := time.Until(r.Health.Certificate.Expires).Hours() / 24; left < 360 || left > 366 {
		t.Errorf("the first certificate to expire is %+v", r.Health.Certificate)
	}
	for _, file := range s.Config.CertificateFiles() {
		if _, err := os.Stat(file); err != nil && !strings.Contains(file, "/agent/") {
			t.Error(err)
		}
	}

	s2.Kill()
	if r := shows("1 of 2 members up"); !strings.Contains(r.Faults().String(), " s2") {
		t.Errorf("the dead server is not named:\n%s", r)
	}
	s1.Kill()
	shows("not Ready: the API does not answer")
	s1.Start(flags...)
	shows("not Ready: etcd has no quorum")
}
