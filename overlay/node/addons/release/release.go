// Package release follows the Helm releases that k3s installs from an image's charts, and removes
// them without Helm.
package release

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"kiln/internal/jsonvalue"
	"kiln/internal/kube"
	"kiln/k3s"
	"kiln/overlay/node/addons/status"
)

const (
	jobsPath = "/apis/batch/v1/namespaces/kube-system/jobs"
	// HelmJobsPath lists the Jobs of k3s's Helm controller.
	HelmJobsPath = jobsPath + "?labelSelector=" + k3s.HelmJobLabel
)

// Chart is a HelmChart, which asks k3s's Helm controller for a release of the same name.
type Chart struct {
	kube.Meta `json:"metadata"`
	Spec      struct {
		Chart           string `json:"chart"`
		TargetNamespace string `json:"targetNamespace"`
		FailurePolicy   string `json:"failurePolicy"`
	} `json:"spec"`

	client *kube.Client
}

// Charts returns the cluster's HelmCharts.
func Charts(ctx context.Context, client *kube.Client) ([]Chart, error) {
	var charts kube.List[Chart]
	if err := client.Get(ctx, k3s.HelmChartsPath, &charts); err != nil && !kube.IsNotFound(err) {
		return nil, err
	}
	for i := range charts.Items {
		charts.Items[i].client = client
	}
	return charts.Items, nil
}

func (c Chart) target() string { return cmp.Or(c.Spec.TargetNamespace, c.Namespace) }

// Check says how the release stands, and has a failed one tried again once its chart or values change.
func (c Chart) Check(ctx context.Context) (status.State, string, error) {
	name := "helm-install-" + c.Name
	var job kube.Task
	switch err := c.client.Get(ctx, jobsPath+"/"+name, &job); {
	case kube.IsNotFound(err):
		return status.Pending, "waits for k3s's Helm controller", nil
	case err != nil || job.Succeeded():
		return status.Applied, "", err
	}
	history, err := c.revisions(ctx)
	if err != nil {
		return status.Pending, "", err
	}
	if len(history) > 0 && history[0].Labels["status"] == "failed" {
		release, err := history[0].decode()
		switch {
		case err != nil:
			return status.Failed, "", err
		// The controller makes the job anew whenever the chart or its values change.
		case c.Spec.FailurePolicy == "abort" && job.Created.After(history[0].Created):
			return status.Pending, "tries the failed release again", c.retry(ctx, history[0], release)
		}
		return status.Failed, "release " + c.Name + ": " + release.Text("info", "description"), nil
	}
	var pods kube.List[jsonvalue.Object]
	err = c.client.Get(ctx, "/api/v1/namespaces/kube-system/pods?labelSelector=job-name%3D"+name, &pods)
	if job.Failed() || slices.ContainsFunc(pods.Items, isCrashing) {
		return status.Failed, "Helm fails; see kubectl logs -n kube-system job/" + name, err
	}
	return status.Pending, "waits for the Job kube-system/" + name, err
}

// isCrashing reports whether a pod is between two runs of a container that has failed.
func isCrashing(pod jsonvalue.Object) bool {
	return slices.ContainsFunc(pod.Items("status", "containerStatuses"), func(container jsonvalue.Object) bool {
		return container.Get("lastState", "terminated") != nil && container.Get("state", "running") == nil
	})
}

// retry marks a failed release as an interrupted upgrade, which k3s's Helm job upgrades. A failed
// one it can only leave alone or uninstall, claims and all.
func (c Chart) retry(ctx context.Context, last revision, release jsonvalue.Object) (err error) {
	const pending = "pending-upgrade"
	info := release.Map("info")
	if info == nil {
		return fmt.Errorf("the Helm release in Secret %s/%s has no status", last.Namespace, last.Name)
	}
	info["status"] = pending
	if last.Data.Release, err = Encode(release); err != nil {
		return err
	}
	meta := kube.Meta{ResourceVersion: last.ResourceVersion, Labels: map[string]string{"status": pending}}
	patch := map[string]any{"metadata": meta, "data": last.Data}
	return c.client.Patch(ctx, c.secretsPath()+"/"+last.Name, kube.MergePatch, patch, nil)
}
