package seed

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"kiln/internal/diag"
	"kiln/internal/kube"
	"kiln/internal/kubeobject"
)

const (
	helmChartsPath = "/apis/helm.cattle.io/v1/namespaces/kube-system/helmcharts"
	jobsPath       = "/apis/batch/v1/namespaces/kube-system/jobs"
	helmJobsPath   = jobsPath + "?labelSelector=helmcharts.helm.cattle.io%2Fchart"
	// bakedCharts is in the address of each chart that an image holds.
	bakedCharts = "/static/charts/"
	// maxReleaseSize bounds a release, which is at most 1 MiB when packed.
	maxReleaseSize = 64 << 20
)

// helmChart asks k3s's Helm controller for a release of the same name.
type helmChart struct {
	kube.Meta `json:"metadata"`
	Spec      struct {
		Chart           string `json:"chart"`
		TargetNamespace string `json:"targetNamespace"`
		FailurePolicy   string `json:"failurePolicy"`
	} `json:"spec"`
}

func (c helmChart) target() string { return cmp.Or(c.Spec.TargetNamespace, c.Namespace) }

func (c helmChart) secretsPath() string { return "/api/v1/namespaces/" + c.target() + "/secrets" }

// chartsOf returns the HelmCharts that a file has made for charts in the image. Others are users'.
func (w *watcher) chartsOf(f file) []helmChart {
	prefix := bakedCharts
	if f.Component == "" {
		prefix += "kiln-" + f.name() + "-"
	}
	return slices.DeleteFunc(slices.Clone(w.seen.charts), func(c helmChart) bool {
		return c.Labels[ownerLabel] != ownerHash(f.name()) || !strings.Contains(c.Spec.Chart, prefix)
	})
}

// revision is the Secret in which Helm keeps one version of a release.
type revision struct {
	metadata `json:"metadata"`
	Data     struct {
		Release []byte `json:"release"`
	} `json:"data"`
}

// revisions returns a release's history, newest first.
func (w *watcher) revisions(ctx context.Context, c helmChart) ([]revision, error) {
	var list kube.List[revision]
	err := w.client.Get(ctx, c.secretsPath()+"?labelSelector="+url.QueryEscape("owner=helm,name="+c.Name), &list)
	number := func(r revision) int {
		n, _ := strconv.Atoi(r.Labels["version"]) // Helm sets it
		return n
	}
	slices.SortFunc(list.Items, func(a, b revision) int { return number(b) - number(a) })
	return list.Items, err
}

// decode undoes Helm's base64 of gzip of JSON.
func (r revision) decode() (object, error) {
	var release object
	text, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(r.Data.Release)))
	if err == nil {
		decoder := json.NewDecoder(io.LimitReader(text, maxReleaseSize))
		decoder.UseNumber()
		err = decoder.Decode(&release)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the Helm release in Secret %s/%s: %w", r.Namespace, r.Name, err)
	}
	return release, nil
}

func encodeRelease(release object) ([]byte, error) {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	err := cmp.Or(json.NewEncoder(zipper).Encode(release), zipper.Close())
	return base64.StdEncoding.AppendEncode(nil, packed.Bytes()), err
}

// tendReleases says how the releases of an applied file stand.
func (w *watcher) tendReleases(ctx context.Context, f file) (State, string, error) {
	for _, c := range w.chartsOf(f) {
		if f.Component == "" && c.Labels[kubeobject.PruneLabel] == "false" {
			// k3s keeps the HelmChart of a chart that has left an addon.
			text, err := os.ReadFile(w.manifestPath(f.Path))
			if err == nil && !bytes.Contains(text, []byte(bakedCharts+"kiln-")) && !w.Hold {
				return Applied, "", w.uninstall(ctx, c, true)
			}
		}
		if state, note, err := w.tendRelease(ctx, c); state != Applied || err != nil {
			return state, note, err
		}
	}
	return Applied, "", nil
}

func (w *watcher) tendRelease(ctx context.Context, c helmChart) (State, string, error) {
	name := "helm-install-" + c.Name
	var job task
	switch err := w.client.Get(ctx, jobsPath+"/"+name, &job); {
	case kube.IsNotFound(err):
		return Pending, "waits for k3s's Helm controller", nil
	case err != nil || job.state() == Applied:
		return Applied, "", err
	}
	history, err := w.revisions(ctx, c)
	if err != nil {
		return Pending, "", err
	}
	if len(history) > 0 && history[0].Labels["status"] == "failed" {
		release, err := history[0].decode()
		switch {
		case err != nil:
			return Failed, "", err
		// The controller makes the job anew whenever the chart or its values change.
		case c.Spec.FailurePolicy == "abort" && job.Created.After(history[0].Created):
			return Pending, "tries the failed release again", w.retry(ctx, c, history[0], release)
		}
		return Failed, "release " + c.Name + ": " + release.text("info", "description"), nil
	}
	var pods kube.List[object]
	err = w.client.Get(ctx, "/api/v1/namespaces/kube-system/pods?labelSelector=job-name%3D"+name, &pods)
	if job.state() == Failed || slices.ContainsFunc(pods.Items, object.isCrashing) {
		return Failed, "Helm fails; see kubectl logs -n kube-system job/" + name, err
	}
	return Pending, "waits for the Job kube-system/" + name, err
}

// isCrashing reports whether a pod is between two runs of a container that has failed.
func (o object) isCrashing() bool {
	containers, _ := o.get("status", "containerStatuses").([]any)
	return slices.ContainsFunc(containers, func(item any) bool {
		container, _ := item.(map[string]any)
		return object(container).get("lastState", "terminated") != nil && object(container).get("state", "running") == nil
	})
}

// retry marks a failed release as an interrupted upgrade, which k3s's Helm job upgrades. A failed
// one it can only leave alone or uninstall, claims and all.
func (w *watcher) retry(ctx context.Context, c helmChart, last revision, release object) (err error) {
	const status = "pending-upgrade"
	info := release.mapping("info")
	if info == nil {
		return fmt.Errorf("the Helm release in Secret %s/%s has no status", last.Namespace, last.Name)
	}
	info["status"] = status
	if last.Data.Release, err = encodeRelease(release); err != nil {
		return err
	}
	meta := kube.Meta{ResourceVersion: last.ResourceVersion, Labels: map[string]string{"status": status}}
	patch := map[string]any{"metadata": meta, "data": last.Data}
	return w.client.Patch(ctx, c.secretsPath()+"/"+last.Name, kube.MergePatch, patch, nil)
}

// uninstallAll removes the releases of a file that is to go. Under prune: all, Helm does that.
func (w *watcher) uninstallAll(ctx context.Context, f file) error {
	for _, c := range w.chartsOf(f) {
		keepData := f.Component != "" || c.Labels[kubeobject.PruneLabel] == "false"
		if !keepData && !w.isOn("disable-helm-controller") {
			continue
		}
		if err := w.uninstall(ctx, c, keepData); err != nil {
			return fmt.Errorf("cannot uninstall the release %s: %w", c.Name, err)
		}
	}
	return nil
}

// uninstall does without Helm, which would delete CRDs and claims, run hooks that wipe data, and
// need a controller and an image that may have been dropped too. It can be cut short and run again.
func (w *watcher) uninstall(ctx context.Context, c helmChart, keepData bool) error {
	disown := map[string]any{"metadata": map[string]any{
		"annotations": map[string]string{"helmcharts.helm.cattle.io/unmanaged": "true"}, "finalizers": nil,
	}}
	err := w.client.Patch(ctx, helmChartsPath+"/"+c.Name, kube.MergePatch, disown, nil)
	if err != nil && !kube.IsNotFound(err) {
		return err
	}
	const core = "/api/v1/namespaces/kube-system/"
	err = w.delete(ctx, jobsPath+"/helm-install-"+c.Name, jobsPath+"/helm-delete-"+c.Name,
		"/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/helm-kube-system-"+c.Name,
		core+"serviceaccounts/helm-"+c.Name, core+"secrets/chart-values-"+c.Name, core+"configmaps/chart-content-"+c.Name)
	if err != nil {
		return err
	}
	history, err := w.revisions(ctx, c)
	if err != nil {
		return err
	}
	for _, r := range history {
		release, err := r.decode()
		if err != nil {
			return err
		}
		for _, document := range slices.Backward(strings.Split(release.text("manifest"), "\n---\n")) {
			for _, o := range kubeobject.Parse(c.Name, []byte(document), new(diag.List)) {
				if err := w.deleteOwned(ctx, c, o, keepData); err != nil {
					return err
				}
			}
		}
		if err := w.delete(ctx, c.secretsPath()+"/"+r.Name); err != nil {
			return err
		}
	}
	return w.delete(ctx, helmChartsPath+"/"+c.Name)
}

// deleteOwned deletes an object of a release, unless it is to be kept or something else has taken it.
func (w *watcher) deleteOwned(ctx context.Context, c helmChart, o kubeobject.Object, keepData bool) error {
	if keepData && o.HoldsData() {
		return nil
	}
	r, err := w.resourceOf(ctx, kind{o.Text("apiVersion"), o.Kind()})
	path := r.path(cmp.Or(o.Text("metadata", "namespace"), c.target()), o.Name())
	var live object
	if err == nil {
		err = w.client.Get(ctx, path, &live)
	}
	switch annotations := object(live.mapping("metadata", "annotations")); {
	case kube.IsNotFound(err):
		return nil
	case err != nil:
		return err
	case annotations.text("meta.helm.sh/release-name") != c.Name,
		annotations.text("meta.helm.sh/release-namespace") != c.target(),
		live.text("metadata", "labels", ownerLabel) != "",
		keepData && kubeobject.Object{Body: live}.HoldsData():
		return nil
	}
	return w.delete(ctx, path)
}

// delete removes objects that may be gone already. A Job would by default leave its pods.
func (w *watcher) delete(ctx context.Context, paths ...string) error {
	for _, path := range paths {
		if err := w.client.Delete(ctx, path+"?propagationPolicy=Background"); err != nil && !kube.IsNotFound(err) {
			return err
		}
	}
	return nil
}
