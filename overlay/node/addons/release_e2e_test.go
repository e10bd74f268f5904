//go:build e2e && linux

package addons

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"kiln/internal/jsonvalue"
	"kiln/internal/kube"
	"kiln/internal/manifest"
	"kiln/k3s"
	"kiln/overlay/node/addons/addonstest"
	"kiln/overlay/node/addons/release"
	"kiln/overlay/node/addons/status"
)

// There is no kubelet, so these tests say how each pod ends, and leave in the cluster what Helm would.

const (
	helmCharts = k3s.HelmChartsPath + "/"
	jobsPath   = "/apis/batch/v1/namespaces/kube-system/jobs"
	routeCRD   = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/routes.example.com"
	userRoute  = "/apis/example.com/v1/namespaces/default/routes/mine"
)

const routeCRDText = document + `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
 metadata: {name: routes.example.com},
 spec: {group: example.com, scope: Namespaced, names: {kind: Route, plural: routes},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}
`

func helmChartText(name, archive, labels string) string {
	return fmt.Sprintf(document+"{apiVersion: helm.cattle.io/v1, kind: HelmChart, "+
		"metadata: {name: %s, namespace: kube-system, labels: {%s}},\n"+
		" spec: {chart: 'https://%%{KUBERNETES_API}%%/static/charts/%s', "+
		"targetNamespace: default, failurePolicy: abort}}\n", name, labels, archive)
}

func (n *node) apply(text string) string {
	n.t.Helper()
	name := filepath.Join(n.t.TempDir(), "objects.yaml")
	write(n.t, name, text)
	n.kubectl("apply", "--validate=false", "-f", name)
	return name
}

// release makes a chart's objects and the Secret of its first revision.
func (n *node) release(name, status, text string) {
	n.t.Helper()
	n.kubectl("annotate", "-f", n.apply(text), "meta.helm.sh/release-name="+name, "meta.helm.sh/release-namespace=default")
	info := jsonvalue.Object{"status": status, "description": "a hook failed"}
	data, err := release.Encode(jsonvalue.Object{"manifest": text, "info": info})
	must(n.t, err)
	labels := map[string]string{"owner": "helm", "name": name, "status": status, "version": "1"}
	must(n.t, n.client.Create(n.t.Context(), "/api/v1/namespaces/default/secrets", jsonvalue.Object{
		"metadata": kube.Meta{Name: "sh.helm.release.v1." + name + ".v1", Labels: labels},
		"data":     jsonvalue.Object{"release": data},
	}))
}

func releasePath(name string) string {
	return "/api/v1/namespaces/default/secrets/sh.helm.release.v1." + name + ".v1"
}

// end gives the waiting pod of a Job its last phase.
func (n *node) end(namespace, job, phase string) {
	n.t.Helper()
	pods := "/api/v1/namespaces/" + namespace + "/pods"
	n.await(func(*node) error {
		var list kube.List[kube.Task]
		err := n.client.Get(n.t.Context(), pods+"?fieldSelector=status.phase%3DPending&labelSelector=job-name%3D"+job, &list)
		if err != nil || len(list.Items) == 0 {
			return fmt.Errorf("%s has no pod: %w", job, err)
		}
		patch := jsonvalue.Object{"status": jsonvalue.Object{"phase": phase}}
		return n.client.Patch(n.t.Context(), pods+"/"+list.Items[0].Name+"/status", kube.MergePatch, patch, nil)
	})
}

// withTraefik starts a server whose traefik has been installed, and has a user's custom resource.
func withTraefik(t *testing.T) *node {
	n := newServer(t)
	n.boot(image{Components: []string{"traefik", "helm-controller", "runtimes"}, Packaged: map[string]string{
		"traefik.yaml": helmChartText("traefik-crd", "traefik-crd-1.tgz", "") +
			helmChartText("traefik", "traefik-1.tgz", ""),
		"runtimes.yaml": configMapText("runtimes", "old"),
	}})
	n.await(has(jobsPath+"/helm-install-traefik"), has(jobsPath+"/helm-install-traefik-crd"), has(configMaps+"runtimes"))
	n.release("traefik-crd", "deployed", routeCRDText)
	n.release("traefik", "deployed", deploymentText("traefik")+roleText("traefik"))
	n.await(has("/apis/example.com/v1"))
	n.apply("apiVersion: example.com/v1\nkind: Route\nmetadata: {name: mine}\n")
	return n
}

var traefikHasLeft = []check{
	lacks(helmCharts + "traefik"), lacks(helmCharts + "traefik-crd"),
	lacks(deployments + "traefik"), lacks(clusterRoles + "traefik"),
	lacks(releasePath("traefik")), lacks(jobsPath + "/helm-install-traefik"), lacks(jobsPath + "/helm-delete-traefik-crd"),
	lacks("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/helm-kube-system-traefik"),
	has(routeCRD), has(userRoute),
}

func TestDroppedTraefikKeepsCustomResources(t *testing.T) {
	t.Parallel()
	n := withTraefik(t)
	n.config.Hold = true
	next := image{
		Components: []string{"runtimes"},
		Packaged:   map[string]string{"runtimes.yaml": configMapText("runtimes", "new")},
	}
	n.boot(next)
	n.await(processed, shows("runtimes", status.Pending, heldNote))
	n.expect(has(helmCharts+"traefik"), has(deployments+"traefik"), holds(configMaps+"runtimes", "old", "data", "key"))

	t.Log("the trial has passed; helm-controller was dropped too")
	n.config.Hold = false
	n.swap(next)
	n.await(lacks(k3s.AddonsPath+"/traefik"), holds(configMaps+"runtimes", "new", "data", "key"))
	n.expect(traefikHasLeft...)
}

func TestManifestsNamedLikeOmittedComponents(t *testing.T) {
	t.Parallel()
	n := withTraefik(t)
	n.unwatch()
	n.Stop()
	write(t, n.config.Path("traefik.yaml"), configMapText("my-traefik", "mine"))
	n.boot(image{Components: []string{"helm-controller"}})
	mine := []check{has(configMaps + "my-traefik")}
	placed := map[string]string{
		"metrics-server.yaml": "metrics-server.yaml", "apps/local-storage.yaml": "apps/local-storage.yaml",
		"coredns.yaml":        "coredns.yaml",
		"apps/servicelb.yaml": "apps/servicelb-kept.yaml", "servicelb/pool.yaml": "servicelb-kept/pool.yaml",
	}
	stem := func(rel string) string { return strings.TrimSuffix(filepath.Base(rel), ".yaml") }
	for rel := range placed {
		write(t, n.config.Path(rel), configMapText("my-"+stem(rel), "mine"))
		mine = append(mine, has(configMaps+"my-"+stem(rel)))
	}
	n.await(append(mine, lacks(configMaps+"runtimes"), func(*node) error {
		var shared configMap
		if err := n.client.Get(t.Context(), sharedPath, &shared); shared.Data[handPrefix+"coredns"] == "" {
			return fmt.Errorf("the servers share %v: %w", shared.Data, err)
		}
		return nil
	})...)
	n.expect(traefikHasLeft...)
	files := readTree(t, n.config.Path(""))
	for rel, kept := range placed {
		if files[kept] != configMapText("my-"+stem(rel), "mine") {
			t.Errorf("%s is not at %s", rel, kept)
		}
	}

	t.Log("as on any k3s, the objects outlast their file")
	must(t, os.Remove(n.config.Path("coredns.yaml")))
	n.unwatch()
	n.watch()
	time.Sleep(settleTime + retryPeriod + 3*gap)
	n.expect(mine...)
	if left := readTree(t, n.config.Path(tombstones)); len(left) > 0 {
		t.Errorf("there are tombstones: %v", left)
	}
}

func TestReleaseInTheCluster(t *testing.T) {
	t.Parallel()
	version := func(number string) image {
		text := helmChartText("app", "kiln-app-"+number+".tgz", "objectset.rio.cattle.io/prune: 'false'")
		return image{Components: []string{"helm-controller"}, Addons: map[string]string{"app": text}}
	}
	n := newServer(t)
	n.boot(version("1"))
	n.await(shows("app", status.Pending, "helm-install-app"))
	claim := strings.Replace(claimText("data"), "objectset.rio.cattle.io/prune", "unrelated", 1)
	n.release("app", "failed", deploymentText("app")+claim+configMapText("taken", "x")+configMapText("precious", "x"))
	n.end(systemNamespace, "helm-install-app", "Failed")
	n.await(shows("app", status.Failed, "release app: a hook failed"))
	n.expect(holds(releasePath("app"), "failed", "metadata", "labels", "status"))

	n.swap(version("2"))
	n.await(holds(releasePath("app"), "pending-upgrade", "metadata", "labels", "status"))
	n.end(systemNamespace, "helm-install-app", "Succeeded")
	n.await(shows("app", status.Applied, ""))

	n.kubectl("annotate", "--overwrite", "configmap", "taken", "meta.helm.sh/release-name=other")
	n.kubectl("annotate", "configmap", "precious", "helm.sh/resource-policy=keep")
	n.swap(image{Components: []string{"helm-controller"}})
	n.await(lacks(k3s.AddonsPath + "/app"))
	n.expect(lacks(helmCharts+"app"), lacks(deployments+"app"), lacks(releasePath("app")),
		lacks(jobsPath+"/helm-delete-app"), lacks(jobsPath+"/helm-install-app"),
		has(claims+"data"), has(configMaps+"taken"), has(configMaps+"precious"))
}

func TestHooksRunInOrder(t *testing.T) {
	t.Parallel()
	const jobs = "/apis/batch/v1/namespaces/default/jobs/"
	job := func(name string, postInstall bool) addonstest.Hook {
		text := fmt.Sprintf(document+"{apiVersion: batch/v1, kind: Job, metadata: {name: %s},\n"+
			" spec: {backoffLimit: 0, template: {spec: {restartPolicy: Never, containers: [{name: c, image: none}]}}}}\n", name)
		return addonstest.Hook{
			Hook: manifest.Hook{Name: "app-hook-" + name, Task: jobs + name, PostInstall: postInstall}, Text: text,
		}
	}
	version := func(number string) image {
		return image{
			Addons: map[string]string{"app": configMapText("app", "v"+number)},
			Hooks:  map[string][]addonstest.Hook{"app": {job("migrate"+number, true), job("setup", false)}},
		}
	}
	n := newServer(t)
	n.boot(version("1"))
	n.await(shows("app", status.Pending, "waits for the hook Job default/setup"))
	n.end("default", "setup", "Failed")
	n.await(shows("app", status.Failed, "Job default/setup has failed"))
	n.kubectl("delete", "job", "setup")
	n.await(shows("app", status.Pending, "waits for the hook Job default/setup"))
	n.expect(lacks(configMaps+"app"), lacks(jobs+"migrate1"))
	n.end("default", "setup", "Succeeded")
	n.await(has(jobs + "migrate1"))
	n.expect(has(configMaps + "app"))
	n.end("default", "migrate1", "Succeeded")
	n.await(shows("app", status.Applied, ""))

	t.Log("in an upgrade the migration comes first, and the old version stays until it has ended")
	n.swap(version("2"))
	n.await(shows("app", status.Pending, "waits for the hook Job default/migrate2"))
	n.expect(holds(configMaps+"app", "v1", "data", "key"))
	n.end("default", "migrate2", "Succeeded")
	n.await(shows("app", status.Applied, ""), holds(configMaps+"app", "v2", "data", "key"), lacks(jobs+"migrate1"))
	n.expect(holds(jobs+"setup", "1", "status", "succeeded"))
}
