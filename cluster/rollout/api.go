package rollout

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"kiln/internal/wait"
)

func (r *Run) list(ctx context.Context) ([]corev1.Node, error) {
	list, err := r.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot list the nodes: %w", err)
	}
	slices.SortFunc(list.Items, func(a, b corev1.Node) int { return strings.Compare(a.Name, b.Name) })
	return list.Items, nil
}

// patch is one change of a Node.
type patch struct {
	// Version, if it is set, makes the change fail on a Node that has changed since.
	Version string
	// Annotations are stored as JSON. Those that are nil are removed.
	Annotations   map[string]any
	Unschedulable *bool
}

func (r *Run) patch(ctx context.Context, name string, p patch) error {
	var body struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion,omitempty"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
		Spec struct {
			Unschedulable *bool `json:"unschedulable,omitempty"`
		} `json:"spec"`
	}
	body.Metadata.ResourceVersion, body.Spec.Unschedulable = p.Version, p.Unschedulable
	body.Metadata.Annotations = map[string]*string{}
	for key, value := range p.Annotations {
		if body.Metadata.Annotations[key] = nil; value != nil {
			text, err := json.Marshal(value)
			if err != nil {
				return err
			}
			body.Metadata.Annotations[key] = new(string(text))
		}
	}
	text, err := json.Marshal(body)
	if err == nil {
		_, err = r.Client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, text, metav1.PatchOptions{})
	}
	return err
}

// Retry repeats try until it succeeds, as the API may be away while a server reboots.
func (r *Run) Retry(ctx context.Context, try func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, r.NodeTimeout)
	defer cancel()
	var last error
	for {
		// A connection to a server that has lost power would otherwise hang.
		attempt, done := context.WithTimeout(limited, 30*time.Second)
		err := try(attempt)
		done()
		if err == nil || apierrors.IsNotFound(err) || apierrors.IsInvalid(err) {
			return err
		}
		if last == nil || limited.Err() == nil {
			last = err
		}
		if wait.Sleep(limited, r.Poll); limited.Err() != nil {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return fmt.Errorf("after %s, %w", r.NodeTimeout, last)
		}
	}
}
