package rollout

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"kiln/internal/fleet"
	"kiln/internal/wait"
)

const (
	lockAnnotation = "kiln/rollout-lock"
	// lockLife is how long the lock of a run that was killed keeps others out.
	lockLife = time.Minute
)

// lease is a run's lock. It lies on the node whose name sorts first.
type lease struct {
	Format int       `json:"format"`
	ID     string    `json:"id"`
	Host   string    `json:"host"`
	Until  time.Time `json:"until"`
}

// errLocked says that another run is under way.
var errLocked = errors.New("another rollout is running")

func (l lease) excludedBy(node *corev1.Node) error {
	other := fleet.Read[lease](node.Annotations, lockAnnotation)
	if other == nil || other.ID == l.ID || time.Now().After(other.Until) {
		return nil
	}
	return fmt.Errorf("%w, from %s; wait for it or, if it was killed, for %s",
		errLocked, other.Host, time.Until(other.Until).Round(time.Second))
}

// lock keeps other runs out until unlock. The context that it returns ends if the lock is lost.
func (r *Run) lock(ctx context.Context) (_ context.Context, unlock func(), _ error) {
	nodes, err := r.list(ctx)
	if err != nil {
		return nil, nil, err
	}
	if len(nodes) == 0 {
		return ctx, func() {}, nil
	}
	own := lease{Format: fleet.Format, ID: rand.Text()}
	own.Host, _ = os.Hostname() // only for the other run's message
	for _, node := range nodes {
		if err := own.excludedBy(&node); err != nil {
			return nil, nil, err
		}
	}
	home := nodes[0].Name
	if err := r.claim(ctx, home, own, true); err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for wait.Sleep(ctx, lockLife/6); ctx.Err() == nil; wait.Sleep(ctx, lockLife/6) {
			// The API is away while its only server reboots, and so are other runs.
			if err := r.claim(ctx, home, own, true); errors.Is(err, errLocked) {
				cancel(err)
			}
		}
	})
	return ctx, func() {
		cancel(nil)
		renewing.Wait()
		_ = r.claim(context.WithoutCancel(ctx), home, own, false) // it runs out by itself
	}, nil
}

// claim takes, renews or drops the lock, unless another run holds it.
func (r *Run) claim(ctx context.Context, name string, own lease, hold bool) error {
	ctx, cancel := context.WithTimeout(ctx, lockLife/3)
	defer cancel()
	for {
		node, err := r.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if err := own.excludedBy(node); err != nil {
			return err
		}
		p := patch{Version: node.ResourceVersion, Annotations: map[string]any{lockAnnotation: nil}}
		if own.Until = time.Now().Add(lockLife).UTC(); hold {
			p.Annotations[lockAnnotation] = own
		}
		if err := r.patch(ctx, name, p); !apierrors.IsConflict(err) {
			return err
		}
	}
}
