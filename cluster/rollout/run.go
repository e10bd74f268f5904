package rollout

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"kiln/internal/fleet"
)

const markAnnotation = "kiln/rollout"

// mark says that a rollout has cordoned a node.
type mark struct {
	Format int `json:"format"`
	// WasCordoned means that somebody else had, so that it stays so.
	WasCordoned bool `json:"wasCordoned"`
}

// Plan returns what the run would do now.
func (r *Run) Plan(ctx context.Context) (Plan, error) {
	selector, err := labels.Parse(r.Selector)
	if err != nil {
		return nil, fmt.Errorf("cannot read the selector: %w", err)
	}
	nodes, err := r.list(ctx)
	if err != nil {
		return nil, err
	}
	api, err := r.Client.Discovery().ServerVersion()
	if err != nil {
		return nil, fmt.Errorf("cannot ask the API server for its version: %w", err)
	}
	return newPlan(nodes, selector, api.GitVersion, r.Target), nil
}

// Do shows the plan and carries it out. After a node has failed, no further one is begun.
func (r *Run) Do(ctx context.Context, w io.Writer) error {
	ctx, unlock, err := r.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	plan, err := r.Plan(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(plan.Print(w), plan.Err()); err != nil {
		return err
	}
	var agents Plan
	for _, step := range plan.with(Upgrade, Resume) {
		if !step.isServer() {
			agents = append(agents, step)
		} else if err := r.take(ctx, step); err != nil {
			return err
		}
	}
	var group errgroup.Group
	var failed atomic.Bool
	group.SetLimit(r.Parallel)
	for _, step := range agents {
		group.Go(func() (err error) {
			if failed.Load() {
				return nil
			}
			if err = r.take(ctx, step); err != nil && failed.Swap(true) && ctx.Err() == nil {
				r.Progress.Printf("%v", err)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if left := plan.with(Postpone); len(left) > 0 {
		return fmt.Errorf("all is done but for %d nodes (%s: %s); run this again once they are well",
			len(left), left[0].Node, left[0].Reason)
	}
	return r.awaitRemovals(ctx, plan)
}

func (r *Run) take(ctx context.Context, step Step) error {
	if err := r.upgrade(ctx, step); err != nil {
		return fmt.Errorf("stopped at %s: %w", step.Node, err)
	}
	r.Progress.Printf("%s: runs %s", step.Node, step.To)
	return nil
}

// upgrade goes on from wherever the Node's annotations say that it stands.
func (r *Run) upgrade(ctx context.Context, step Step) error {
	var node *corev1.Node
	get := func(ctx context.Context) (err error) {
		node, err = r.Client.CoreV1().Nodes().Get(ctx, step.Node, metav1.GetOptions{})
		return err
	}
	change := func(p patch) error {
		return r.Retry(ctx, func(ctx context.Context) error { return r.patch(ctx, step.Node, p) })
	}
	if err := r.Retry(ctx, get); err != nil {
		return err
	}
	before := fleet.Read[mark](node.Annotations, markAnnotation)
	if before == nil {
		before = &mark{fleet.Format, node.Spec.Unschedulable}
	}
	release := patch{
		Annotations:   map[string]any{markAnnotation: nil, fleet.RequestAnnotation: nil},
		Unschedulable: &before.WasCordoned,
	}

	request := fleet.Read[fleet.Request](node.Annotations, fleet.RequestAnnotation)
	if request == nil || request.Reference != r.Reference {
		alone, err := r.awaitTurn(ctx, step)
		if err != nil {
			return err
		}
		if err := change(patch{Annotations: map[string]any{markAnnotation: before}, Unschedulable: new(true)}); err != nil {
			return err
		}
		// The pods of a lone node have nowhere to go, and come back with it.
		if !alone {
			if err := r.drain(ctx, step.Node); err != nil {
				return errors.Join(err, change(release))
			}
		}
		request = &fleet.Request{Format: fleet.Format, ID: rand.Text(), Reference: r.Reference, AllowOlder: r.AllowOlder}
		if step.needsPermit() {
			key, err := r.Key()
			if err != nil {
				return errors.Join(err, change(release))
			}
			request.Sign(key, step.Node, step.Status.BootID)
		}
		if err := change(patch{Annotations: map[string]any{fleet.RequestAnnotation: request}}); err != nil {
			return err
		}
	}

	r.Progress.Printf("%s: upgrading to %s", step.Node, step.To)
	var shown string
	show := func(phase string) {
		if phase != shown && ctx.Err() == nil {
			shown = phase
			r.Progress.Printf("%s: %s", step.Node, phase)
		}
	}
	var outcome *fleet.Outcome
	var phase phases
	err := r.Retry(ctx, func(ctx context.Context) error {
		if err := get(ctx); err != nil {
			if step.isServer() && !apierrors.IsNotFound(err) {
				show(phase.away())
			}
			return err
		}
		if outcome = answer(statusOf(node), request); outcome == nil {
			show(phase.of(node))
		}
		if outcome == nil || outcome.Result == fleet.Good && !isReady(node) {
			return errors.New("it is not back on either image; see kiln-node status there, and run this again to go on waiting")
		}
		return nil
	})
	if err != nil {
		return err
	}
	if outcome.Result != fleet.Good {
		err = fmt.Errorf("its upgrade %s: %s", outcome.Result, outcome.Reason)
	}
	return errors.Join(err, change(release))
}

// phases follows a node through an upgrade. When its own API comes back, the Node object still has the
// status from before the reboot, which must not be shown again.
type phases struct{ status, stale string }

func (p *phases) away() string {
	p.stale = p.status
	return fleet.Rebooting + ", and the API is away"
}

func (p *phases) of(node *corev1.Node) string {
	if p.status = node.Annotations[fleet.StatusAnnotation]; p.status == p.stale {
		return "the API is back, and the node has yet to report"
	}
	return phaseOf(node)
}

// phaseOf says how far a node has come with a request that it has not answered.
func phaseOf(node *corev1.Node) string {
	switch status := statusOf(node); {
	case status != nil && status.Trial:
		return fleet.OnTrial
	case status == nil || !isReady(node):
		return fleet.Rebooting
	default:
		return cmp.Or(status.Phase, fleet.Fetching)
	}
}

// awaitTurn holds a server back until all others are Ready, for the sake of the quorum. It reports
// whether the node is the cluster's only one.
func (r *Run) awaitTurn(ctx context.Context, step Step) (alone bool, _ error) {
	if !step.isServer() {
		return false, nil
	}
	err := r.Retry(ctx, func(ctx context.Context) error {
		nodes, err := r.list(ctx)
		alone = len(nodes) == 1
		for _, node := range nodes {
			if status := statusOf(&node); status != nil && status.Server && !isReady(&node) {
				return fmt.Errorf("the server %s is not Ready", node.Name)
			}
		}
		return err
	})
	return alone, err
}
