package rollout

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubectl/pkg/drain"

	"kiln/internal/progress"
)

// Evacuate cordons and drains a node that is to leave. If that fails, the node stays cordoned.
func (r *Run) Evacuate(ctx context.Context, name string) error {
	if err := r.patch(ctx, name, patch{Unschedulable: new(true)}); err != nil {
		return fmt.Errorf("cannot cordon it: %w", err)
	}
	return r.drain(ctx, name)
}

func (r *Run) drain(ctx context.Context, name string) error {
	r.Progress.Printf("%s: draining", name)
	helper := &drain.Helper{
		Ctx: ctx, Client: r.Client, Out: io.Discard, ErrOut: &drainLog{report: r.Progress, node: name},
		Force: r.Force, IgnoreAllDaemonSets: true,
		DeleteEmptyDirData: true, AdditionalFilters: []drain.PodFilter{r.guardEmptyDirs},
		GracePeriodSeconds: -1, Timeout: r.DrainTimeout, EvictErrorRetryDelay: r.Poll,
	}
	if err := drain.RunNodeDrain(helper, name); err != nil {
		return fmt.Errorf("cannot drain it: %w", err)
	}
	return nil
}

// guardEmptyDirs is kubectl's own check, but lets the pods of k3s's components go, which keep only
// scratch files.
func (r *Run) guardEmptyDirs(pod corev1.Pod) drain.PodDeleteStatus {
	finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	hasEmptyDir := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil })
	if hasEmptyDir && !finished && !r.DeleteEmptyDirData && !r.Distribution.IsDisposable(pod.Namespace, pod.Labels) {
		return drain.MakePodDeleteStatusWithError("Pods that would lose an emptyDir (use --delete-emptydir-data to override)")
	}
	return drain.MakePodDeleteStatusOkay()
}

// drainLog passes on each of a drain's complaints once, as it repeats them at every try.
type drainLog struct {
	report *progress.Reporter
	node   string
	said   sync.Map
}

func (l *drainLog) Write(line []byte) (int, error) {
	_, repeated := l.said.LoadOrStore(string(line), true)
	if !repeated && !strings.Contains(string(line), "ignoring DaemonSet") {
		l.report.Printf("%s: %s", l.node, strings.TrimSpace(string(line)))
	}
	return len(line), nil
}
