//go:build e2e && linux

package addons

import (
	"os"
	"strings"
	"testing"
	"time"

	"kiln/e2e/k3stest"
	"kiln/internal/kube"
	"kiln/k3s"
	"kiln/overlay/node/addons/manifests"
	"kiln/overlay/node/addons/status"
)

func newServer(t *testing.T) *node {
	n := newNode(t, k3stest.New(t))
	write(t, n.config.Path(lastManifest), configMapText("by-hand", "mine"))
	return n
}

func TestComponentLeavesTheCluster(t *testing.T) {
	t.Parallel()
	const (
		provisioner = "/apis/apps/v1/namespaces/kube-system/deployments/local-path-provisioner"
		class       = "/apis/storage.k8s.io/v1/storageclasses/local-path"
	)
	n := newServer(t)
	with := image{Components: []string{"coredns", "local-storage"}}
	n.boot(with, "--service-cidr=10.99.0.0/16")
	n.await(has(provisioner), has(class), shows("local-storage", status.Applied, ""),
		holds("/api/v1/namespaces/kube-system/services/kube-dns", "10.99.0.10", "spec", "clusterIP"))

	for range 2 {
		n.boot(with, "--service-cidr=10.99.0.0/16", "--no-deploy=local-storage")
		n.await(processed, lacks(provisioner), lacks(class), shows("local-storage", status.Disabled, ""))
	}
	n.boot(with, "--service-cidr=10.99.0.0/16")
	n.await(has(provisioner), has(class), shows("local-storage", status.Applied, ""))

	t.Log("an image without it, with its file already gone and a drop-in that disables nothing")
	must(t, os.Remove(n.config.Path("local-storage.yaml")))
	n.WriteFile(k3s.K3s.DropinDir()+"/99-mine.yaml", "disable: []\n")
	n.boot(image{Components: []string{"coredns"}}, "--service-cidr=10.99.0.0/16")
	n.await(processed, lacks(provisioner), lacks(class), shows("coredns", status.Applied, ""), has(configMaps+"by-hand"))
}

func TestAddonsFollowTheImage(t *testing.T) {
	t.Parallel()
	n := newServer(t)
	n.boot(image{Addons: map[string]string{
		"dropped":    deploymentText("dropped") + claimText("dropped"),
		"changed":    configMapText("changed", "old") + configMapText("shed", "old") + claimText("shed"),
		"before":     configMapText("renamed", "same"),
		"disabled":   configMapText("disabled", "old") + claimText("disabled"),
		"first:once": configMapText("first", "old") + configMapText("unwanted", "old"),
		"final:once": configMapText("final", "old"),
	}})
	n.await(processed, shows("dropped", status.Applied, ""), shows("first", status.Done, ""),
		shows("final", status.Done, ""), has(deployments+"dropped"))
	n.kubectl("patch", "configmap", "first", "-p", `{"data": {"key": "edited"}}`)
	n.kubectl("delete", "configmap", "unwanted")
	n.kubectl("delete", "addon", "--namespace", systemNamespace, "first")
	var renamed configMap
	must(t, n.client.Get(t.Context(), configMaps+"renamed", &renamed))
	must(t, os.Remove(n.config.Path(manifests.AddonPath("dropped"))))

	n.boot(image{Addons: map[string]string{
		"changed":    configMapText("changed", "new"),
		"renamed":    configMapText("renamed", "same"),
		"disabled":   configMapText("disabled", "old") + claimText("disabled"),
		"first:once": configMapText("first", "new") + configMapText("unwanted", "new"),
		"broken":     strings.Replace(configMapText("broken", "x"), "name: broken", "name: broken, namespace: nowhere", 1),
	}}, "--disable=disabled")
	n.await(processed, lacks(k3s.AddonsPath+"/dropped"), lacks(k3s.AddonsPath+"/before"),
		shows("broken", status.Failed, `"nowhere" not found`))
	// k3s applies every file again for as long as one fails, so this pass comes after Watch's first.
	n.kubectl("create", "namespace", "nowhere")
	n.await(shows("broken", status.Applied, ""))
	n.expect(
		lacks(deployments+"dropped"), has(claims+"dropped"),
		holds(configMaps+"changed", "new", "data", "key"), lacks(configMaps+"shed"), has(claims+"shed"),
		holds(configMaps+"renamed", renamed.UID, "metadata", "uid"),
		lacks(configMaps+"disabled"), has(claims+"disabled"), shows("disabled", status.Disabled, ""),
		holds(configMaps+"first", "edited", "data", "key"), lacks(configMaps+"unwanted"), shows("first", status.Done, ""),
		has(configMaps+"final"), has(configMaps+"by-hand"),
	)
	if left := readTree(t, n.config.Path(tombstones)); len(left) > 0 {
		t.Errorf("tombstones are left: %v", left)
	}
}

const quietObjects = `---
# YAML
{apiVersion: v1, kind: Secret, metadata: {name: guarded}, stringData: {key: hunter2}}
---
# YAML
{apiVersion: v1, kind: Service, metadata: {name: guarded}, spec: {type: NodePort, clusterIP: "", ports: [{port: 80}]}}
---
# YAML
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: aggregate}, rules: [],
 aggregationRule: {clusterRoleSelectors: [{matchLabels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}]}}
---
# YAML
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: scaled},
 spec: {minReplicas: 2, maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: scaled}}}
---
# YAML
{apiVersion: k3s.cattle.io/v1, kind: Addon, metadata: {name: custom}, spec: {source: original}}
`

func TestEnforce(t *testing.T) {
	t.Parallel()
	const (
		promised = 30 * time.Second
		custom   = "/apis/k3s.cattle.io/v1/namespaces/default/addons/custom"
	)
	n := newServer(t)
	n.boot(image{Addons: map[string]string{
		"loose": roleText("loose"),
		"policy:enforce": roleText("guarded") + deploymentText("guarded") + deploymentText("scaled") +
			configMapText("contested", "ours") + quietObjects,
	}})
	n.await(shows("policy", status.Applied, ""), holds(deployments+"scaled", "2", "spec", "replicas"))
	n.kubectl("label", "deployment", "guarded", "added=by-hand")
	time.Sleep(3 * gap)
	n.expect(logged(false, "Repairing", ""), shows("policy", status.Applied, ""))

	repaired := func(what string, checks ...check) {
		t.Helper()
		delay := n.await(checks...)
		t.Logf("%s: put right after %s", what, delay.Round(100*time.Millisecond))
		if delay > promised {
			t.Errorf("%s took longer than %s", what, promised)
		}
		n.await(shows("policy", status.Applied, ""))
	}
	n.kubectl("delete", "clusterrole", "loose", "guarded")
	repaired("a deleted ClusterRole", has(clusterRoles+"guarded"),
		logged(true, "Repairing", "ClusterRole guarded was deleted"))
	n.expect(lacks(clusterRoles + "loose"))

	n.kubectl("scale", "deployment", "guarded", "--replicas=0")
	n.kubectl("patch", "secret", "guarded", "-p", `{"stringData": {"key": "other"}}`)
	n.kubectl("patch", "addon", "custom", "--type=merge", "-p", `{"spec": {"source": "edited"}}`)
	repaired("three edits", holds(deployments+"guarded", "1", "spec", "replicas"),
		holds(custom, "original", "spec", "source"),
		holds("/api/v1/namespaces/default/secrets/guarded", "aHVudGVyMg==", "data", "key"))
	n.expect(logged(true, "Repairing", "Deployment guarded was changed in spec.replicas"),
		logged(false, "Repairing", "scaled"),
		holds(deployments+"guarded", "by-hand", "metadata", "labels", "added"))

	t.Log("a controller that answers each repair gets its way")
	contest := func() {
		patch := configMap{Data: map[string]string{"key": "theirs"}}
		must(t, n.client.Patch(t.Context(), configMaps+"contested?fieldManager=operator", kube.MergePatch, patch, nil))
	}
	for range 2 {
		contest()
		repaired("a controller's edit", holds(configMaps+"contested", "ours", "data", "key"))
	}
	contest()
	n.await(shows("policy", status.Applied, "leaves data.key to operator"),
		logged(true, "NotRepaired", "ConfigMap contested"))
	n.kubectl("patch", "configmap", "contested", "-p", `{"data": {"key": "a person's"}}`)
	repaired("a person's edit of that field", holds(configMaps+"contested", "ours", "data", "key"))
}

func TestServersOnDifferentImages(t *testing.T) {
	t.Parallel()
	network := k3stest.NewNetwork(t)
	a, b := newNode(t, network.Server("a")), newNode(t, network.Server("b"))
	older := image{Version: "1.0.0", Addons: map[string]string{
		"app": configMapText("app", "old"), "legacy": configMapText("legacy", "old"),
		"first:once": configMapText("first", "old"),
	}}
	newer := image{Version: "1.1.0", Addons: map[string]string{
		"app": configMapText("app", "new"), "fresh": configMapText("fresh", "new"),
		"first:once": configMapText("first", "new"),
	}}
	a.boot(newer, "--cluster-init", "--token=secret")
	a.await(shows("app", status.Applied, ""), shows("first", status.Done, ""))

	t.Log("a server on the old image starts, and its k3s applies the old addons")
	b.boot(older, "--server="+a.URL(), "--token=secret")
	a.await(holds(configMaps+"app", "old", "data", "key"), has(configMaps+"legacy"))
	delay := a.await(holds(configMaps+"app", "new", "data", "key"), lacks(configMaps+"legacy"),
		lacks(k3s.AddonsPath+"/legacy"))
	t.Logf("the new image's addons were back after %s", delay.Round(time.Second))

	// Long enough for b to impose its files, if it would.
	time.Sleep(settleTime + retryPeriod + 16*time.Second)
	a.expect(holds(configMaps+"app", "new", "data", "key"), lacks(configMaps+"legacy"), has(configMaps+"fresh"),
		holds(configMaps+"first", "new", "data", "key"), shows("app", status.Applied, ""))
	b.expect(shows("app", status.Differs, "server a"), shows("legacy", status.Differs, "server a"),
		shows("first", status.Done, ""))
}
