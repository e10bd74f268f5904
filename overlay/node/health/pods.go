//go:build linux

package health

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"

	"kiln/internal/kube"
	"kiln/k3s"
	"kiln/overlay/node/addons/manifests"
	"kiln/overlay/node/addons/release"
	"kiln/overlay/node/report"
)

// pageSize keeps the daemon small in a cluster with many workloads.
const pageSize = "25"

// workload is a Deployment, a StatefulSet or a DaemonSet, which has the other two fields of the status.
type workload struct {
	kube.Meta `json:"metadata"`
	Spec      struct{ Replicas int }
	Status    struct{ ReadyReplicas, DesiredNumberScheduled, NumberReady int }
}

// checkPods counts the pods of the workloads that an addon's manifests or Helm releases have made.
func (c *check) checkPods(ctx context.Context, client *kube.Client) error {
	owners, err := c.owners()
	if err != nil || len(owners) == 0 {
		return err
	}
	counts := map[string]report.Pods{}
	count := func(addon, kind string, w workload) {
		ready, wanted := w.Status.ReadyReplicas+w.Status.NumberReady, w.Spec.Replicas+w.Status.DesiredNumberScheduled
		sum := counts[addon]
		// A rollout's spare pods must not make up for another workload's missing ones.
		counts[addon] = report.Pods{Addon: addon, Ready: sum.Ready + min(ready, wanted), Wanted: sum.Wanted + wanted}
		if ready < wanted {
			c.warnf("the addon %s has %d of %d pods ready; see kubectl -n %s describe %s/%s",
				addon, ready, wanted, w.Namespace, kind, w.Name)
		}
	}
	owned := k3s.OwnerLabel + " in (" + strings.Join(slices.Sorted(maps.Keys(owners)), ",") + ")"
	err = eachWorkload(ctx, client, owned, func(kind string, w workload) {
		count(owners[w.Labels[k3s.OwnerLabel]], kind, w)
	})
	if err != nil {
		return err
	}
	releases, err := releasesOf(ctx, client, owners)
	if len(releases) > 0 {
		err = eachWorkload(ctx, client, "app.kubernetes.io/managed-by=Helm", func(kind string, w workload) {
			name := w.Annotations["meta.helm.sh/release-namespace"] + "/" + w.Annotations["meta.helm.sh/release-name"]
			if addon, found := releases[name]; found {
				count(addon, kind, w)
			}
		})
	}
	for _, addon := range slices.Sorted(maps.Keys(counts)) {
		c.Pods = append(c.Pods, counts[addon])
	}
	return err
}

// owners returns the name of each addon and component, by the labels that k3s gives to its objects.
func (c *check) owners() (map[string]string, error) {
	files, err := manifests.Config{Root: c.Root, Image: c.Image, K3s: c.Config}.Files()
	owners := map[string]string{}
	for _, f := range files {
		if f.Hook == nil && !f.IsGone() {
			owners[k3s.OwnerHash(f.Name())] = cmp.Or(f.Component, f.Sequence, f.Name())
		}
	}
	return owners, err
}

// releasesOf returns the addon of each Helm release, by its namespace/name.
func releasesOf(ctx context.Context, client *kube.Client, owners map[string]string) (map[string]string, error) {
	charts, err := release.Charts(ctx, client)
	releases := map[string]string{}
	for _, chart := range charts {
		if addon, found := owners[chart.Labels[k3s.OwnerLabel]]; found {
			releases[cmp.Or(chart.Spec.TargetNamespace, chart.Namespace)+"/"+chart.Name] = addon
		}
	}
	return releases, err
}

func eachWorkload(ctx context.Context, client *kube.Client, selector string, visit func(string, workload)) error {
	for _, kind := range []string{"deployment", "daemonset", "statefulset"} {
		query := url.Values{"labelSelector": {selector}, "limit": {pageSize}}
		for more := true; more; {
			var page struct {
				Metadata struct{ Continue string }
				Items    []workload
			}
			if err := client.Get(ctx, "/apis/apps/v1/"+kind+"s?"+query.Encode(), &page); err != nil {
				return err
			}
			for _, w := range page.Items {
				visit(kind, w)
			}
			query.Set("continue", page.Metadata.Continue)
			more = page.Metadata.Continue != ""
		}
	}
	return nil
}
