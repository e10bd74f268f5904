package rollout

import (
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"kiln/internal/fleet"
	"kiln/internal/update"
	"kiln/k3s"
)

// The labels of servers.
const (
	controlPlaneLabel = "node-role.kubernetes.io/control-plane"
	etcdLabel         = "node-role.kubernetes.io/etcd"
)

// checkSkew refuses the steps that would take a node too far ahead of the oldest API server. That
// is api unless a Node object says otherwise, as a server with no agent has none.
func (p Plan) checkSkew(api string) {
	var versions []string
	for _, s := range p {
		switch {
		case s.isServer() && (s.moves() || s.Action == Refuse):
			versions = append(versions, s.To.K3s)
		case s.isServer():
			versions = append(versions, s.Status.Image.K3s)
		case s.node.Labels[controlPlaneLabel] != "":
			versions = append(versions, s.node.Status.NodeInfo.KubeletVersion)
		}
	}
	if len(versions) > 0 {
		api = slices.MinFunc(versions, func(a, b string) int { return update.MinorStep(b, a) })
	}
	trial := slices.IndexFunc(p, func(s Step) bool { return s.isServer() && s.Status.Trial && !s.moves() })
	for i, s := range p {
		if !s.moves() {
			continue
		}
		node := s.Status.Node
		node.API = api
		if err := node.Admits(s.To, true); err != nil {
			p[i].Action, p[i].Reason = Refuse, err.Error()
		} else if trial >= 0 && update.MinorStep(node.Image.K3s, s.To.K3s) > 0 {
			p[i].Action, p[i].Reason = Refuse, "the server "+p[trial].Node+" is on trial, and may yet fall back"
		}
	}
}

// checkSharedSettings refuses to move servers that would end up unlike another.
func (p Plan) checkSharedSettings(d *k3s.Distribution) {
	var servers []int
	settings := map[int]map[string]string{}
	for i, s := range p {
		if shared := s.sharedSettings(d); shared != nil {
			servers, settings[i] = append(servers, i), shared
		}
	}
	for _, i := range servers {
		for _, j := range servers {
			for _, name := range slices.Sorted(maps.Keys(settings[i])) {
				if own, other := settings[i][name], settings[j][name]; own != other && p[i].Action == Upgrade {
					p[i].Action = Refuse
					p[i].Reason = fmt.Sprintf("k3s needs %s alike on all servers, and it would be %s here and %s on %s; "+
						"give them one config and one image", name, own, other, p[j].Node)
				}
			}
		}
	}
}

// sharedSettings returns those that a server will have after the rollout, or nil for another node.
func (s Step) sharedSettings(d *k3s.Distribution) map[string]string {
	// A server that is not kiln's omits nothing.
	from := k3s.ImageChoice{Components: d.ComponentNames()}
	if s.Status != nil {
		from = k3s.ImageChoice{Components: s.Status.Image.Components, Flannel: s.Status.Image.Flannel}
	}
	to := from
	if s.To.RootHash != "" {
		to = k3s.ImageChoice{Components: s.To.Components, Flannel: s.To.Flannel}
	}
	return d.SharedSettings(s.node.Annotations, from, to)
}

// awaitRemovals waits until the components that the servers have dropped have left the cluster.
func (r *Run) awaitRemovals(ctx context.Context, plan Plan) error {
	moved := plan.with(Upgrade, Resume)
	if len(moved) == 0 {
		return nil
	}
	to := moved[0].To
	for _, s := range plan.with(leave) {
		if s.Status != nil && s.Status.Image.String() != to.String() {
			r.Progress.Printf("addons and components may wait for the nodes that the selector has left out")
			return nil
		}
	}
	for _, c := range r.Distribution.Omitted(to.Components) {
		had := func(s Step) bool { return slices.Contains(s.Status.Image.Components, c.Name) }
		if len(c.Manifests) == 0 || !slices.ContainsFunc(moved, had) {
			continue
		}
		r.Progress.Printf("waiting for %s to leave the cluster", c.Name)
		if err := r.Retry(ctx, func(ctx context.Context) error { return r.hasGone(ctx, c) }); err != nil {
			return fmt.Errorf("all nodes run %s, but %w", to, err)
		}
	}
	return nil
}

// hasGone goes by k3s's Addon objects, each of which goes after all that its manifest has made.
func (r *Run) hasGone(ctx context.Context, c k3s.Component) error {
	configMaps := r.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	holdings, err := configMaps.Get(ctx, fleet.AddonsConfigMap, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	for _, file := range c.Manifests {
		name := k3s.AddonName(file)
		switch err := r.Client.CoreV1().RESTClient().Get().AbsPath(k3s.AddonsPath, name).Do(ctx).Error(); {
		case apierrors.IsNotFound(err):
		case err != nil:
			return err
		case !fleet.PlacedByHand(holdings.Data, name):
			return fmt.Errorf("%s is still in the cluster; see kiln-node status on a server", c.Name)
		}
	}
	return nil
}
