package seed

import (
	"context"
	"errors"
	"path"
	"slices"

	"kiln/internal/kube"
	"kiln/internal/manifest"
)

// sequence returns an addon's own file among those of its hooks, in the order of applying.
func (w *watcher) sequence(own file) []file {
	upgrade := w.wasApplied(own)
	var before, after []file
	for _, f := range w.files {
		switch {
		case f.Hook == nil || f.Sequence != own.Sequence:
		case upgrade && f.Hook.PostUpgrade, !upgrade && f.Hook.PostInstall:
			after = append(after, f)
		default:
			before = append(before, f)
		}
	}
	return slices.Concat(before, []file{own}, after)
}

// wasApplied reports whether the cluster has some version of a file.
func (w *watcher) wasApplied(f file) bool {
	sum := w.seen.addons[f.name()].Spec.Checksum
	return sum != "" && sum != checksum([]byte(tombstone))
}

// advance shows k3s each file of an addon with hooks once all before it have been applied and their
// tasks have ended well. The cluster knows how far that is, so any server can go on.
func (w *watcher) advance(ctx context.Context, own file) (State, string, error) {
	steps := w.sequence(own)
	once := own.Mode == manifest.ModeOnce
	hasOther := w.wasApplied(own) && w.seen.addons[own.name()].Spec.Checksum != w.holdings[own.name()]
	if once && (hasOther || w.seen.ledger[oncePrefix+own.name()] != "") {
		return w.markSeeded(ctx, own, steps...)
	}
	isWithheld := func(f file) bool { return !slices.Contains(w.found.marked, f.Path) }
	var worst statusList
	var errs []error
	for i, f := range steps {
		if isWithheld(f) {
			if len(errs) > 0 || len(worst) > 0 && worst[0].State != Applied {
				continue
			}
			if w.Hold {
				worst.add(f, Pending, heldNote)
				continue
			}
			if err := w.reveal(f); err != nil {
				return Pending, "", err
			}
		}
		state, note, err := w.keepInStep(ctx, f)
		if state == Applied && err == nil && f.Hook != nil && f.Hook.Task != "" {
			state, note, err = w.awaitTask(ctx, f, slices.ContainsFunc(steps[i+1:], isWithheld))
		}
		if err != nil {
			errs = append(errs, err)
		}
		worst.add(f, state, note)
	}
	status := worst[0]
	if once && status.State == Applied && len(errs) == 0 {
		return w.markSeeded(ctx, own, steps...)
	}
	w.waiting = w.waiting || status.State == Pending && isWithheld(own)
	return status.State, status.Error, errors.Join(errs...)
}

// task is a Job or a Pod.
type task struct {
	Kind     string `json:"kind"`
	metadata `json:"metadata"`
	Status   struct {
		Phase      string           `json:"phase"`
		Conditions []kube.Condition `json:"conditions"`
	} `json:"status"`
}

func (t task) state() State {
	has := func(condition string) bool {
		return slices.ContainsFunc(t.Status.Conditions, func(c kube.Condition) bool {
			return c.Type == condition && c.Status == "True"
		})
	}
	switch {
	case has("Complete") || t.Status.Phase == "Succeeded":
		return Applied
	case has("Failed") || t.Status.Phase == "Failed":
		return Failed
	}
	return Pending
}

// awaitTask says how a hook's Job or Pod stands. One that has been deleted runs again if it had
// failed, or if more is to come after it.
func (w *watcher) awaitTask(ctx context.Context, f file, moreToCome bool) (State, string, error) {
	var t task
	err := w.client.Get(ctx, f.Hook.Task, &t)
	switch {
	case kube.IsNotFound(err) && (moreToCome || w.failedTasks[f.Hook.Task]):
		delete(w.failedTasks, f.Hook.Task)
		_, err := w.applyAgain(ctx, f, w.seen.addons[f.name()])
		return Pending, "runs the hook " + path.Base(f.Hook.Task) + " again", err
	case kube.IsNotFound(err):
		return Applied, "", nil
	case err != nil:
		return Pending, "", err
	}
	what := "the hook " + t.Kind + " " + t.Namespace + "/" + t.Name
	switch t.state() {
	case Failed:
		w.failedTasks[f.Hook.Task] = true
		return Failed, what + " has failed; see its logs, and delete it to run it again", nil
	case Pending:
		w.again = true
		return Pending, "waits for " + what, nil
	}
	return Applied, "", nil
}
