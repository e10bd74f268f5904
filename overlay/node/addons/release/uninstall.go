package release

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/internal/jsonvalue"
	"kiln/internal/kube"
	"kiln/internal/kubeobject"
	"kiln/k3s"
)

// Uninstall does without Helm, which would delete CRDs and claims, run hooks that wipe data, and
// need a controller and an image that may have been dropped too. It can be cut short and run again.
func (c Chart) Uninstall(ctx context.Context, keepData bool) error {
	unmanage := map[string]any{"metadata": map[string]any{
		"annotations": map[string]string{k3s.HelmUnmanaged: "true"}, "finalizers": nil,
	}}
	err := c.client.Patch(ctx, k3s.HelmChartsPath+"/"+c.Name, kube.MergePatch, unmanage, nil)
	if err != nil && !kube.IsNotFound(err) {
		return err
	}
	const core = "/api/v1/namespaces/kube-system/"
	err = c.delete(ctx, jobsPath+"/helm-install-"+c.Name, jobsPath+"/helm-delete-"+c.Name,
		"/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/helm-kube-system-"+c.Name,
		core+"serviceaccounts/helm-"+c.Name, core+"secrets/chart-values-"+c.Name,
		core+"configmaps/chart-content-"+c.Name)
	if err != nil {
		return err
	}
	history, err := c.revisions(ctx)
	if err != nil {
		return err
	}
	for _, r := range history {
		release, err := r.decode()
		if err != nil {
			return err
		}
		for _, document := range slices.Backward(strings.Split(release.Text("manifest"), "\n---\n")) {
			for _, o := range kubeobject.Parse(c.Name, []byte(document), new(diag.List)) {
				if err := c.deleteOwned(ctx, o, keepData); err != nil {
					return err
				}
			}
		}
		if err := c.delete(ctx, c.secretsPath()+"/"+r.Name); err != nil {
			return err
		}
	}
	return c.delete(ctx, k3s.HelmChartsPath+"/"+c.Name)
}

// deleteOwned deletes an object of a release, unless it is to be kept or something else has taken it.
func (c Chart) deleteOwned(ctx context.Context, o kubeobject.Object, keepData bool) error {
	if keepData && o.HoldsData() {
		return nil
	}
	r, err := c.client.Resource(ctx, o.Text("apiVersion"), o.Kind())
	path := r.Path(cmp.Or(o.Text("metadata", "namespace"), c.target()), o.Name())
	var live jsonvalue.Object
	if err == nil {
		err = c.client.Get(ctx, path, &live)
	}
	switch annotations := jsonvalue.Object(live.Map("metadata", "annotations")); {
	case kube.IsNotFound(err):
		return nil
	case err != nil:
		return err
	case annotations.Text("meta.helm.sh/release-name") != c.Name,
		annotations.Text("meta.helm.sh/release-namespace") != c.target(),
		live.Text("metadata", "labels", k3s.OwnerLabel) != "",
		keepData && kubeobject.Object{Body: live}.HoldsData():
		return nil
	}
	return c.delete(ctx, path)
}

// delete removes objects that may be gone already. A Job would by default leave its pods.
func (c Chart) delete(ctx context.Context, paths ...string) error {
	for _, path := range paths {
		if err := c.client.Delete(ctx, path+"?propagationPolicy=Background"); err != nil && !kube.IsNotFound(err) {
			return err
		}
	}
	return nil
}
