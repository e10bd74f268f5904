package addons

import (
	"context"
	"errors"
	"path"
	"slices"

	"kiln/internal/kube"
	"kiln/internal/manifest"
	"kiln/overlay/node/addons/manifests"
	"kiln/overlay/node/addons/status"
)

// sequence returns an addon's own file among those of its hooks, in the order of applying.
func (w *watcher) sequence(own manifests.File) []manifests.File {
	upgrade := w.wasApplied(own)
	var before, after []manifests.File
	for _, f := range w.files {
		switch {
		case f.Hook == nil || f.Sequence != own.Sequence:
		case upgrade && f.Hook.PostUpgrade, !upgrade && f.Hook.PostInstall:
			after = append(after, f)
		default:
			before = append(before, f)
		}
	}
	return slices.Concat(before, []manifests.File{own}, after)
}

// wasApplied reports whether the cluster has some version of a file.
func (w *watcher) wasApplied(f manifests.File) bool {
	sum := w.seen.addons[f.Name()].Spec.Checksum
	return sum != "" && sum != manifests.TombstoneSum
}

// advance shows k3s each file of an addon with hooks once all before it have been applied and their
// tasks have ended well. The cluster knows how far that is, so any server can go on.
func (w *watcher) advance(ctx context.Context, own manifests.File) (status.State, string, error) {
	steps := w.sequence(own)
	once := own.Mode == manifest.ModeOnce
	hasOther := w.wasApplied(own) && w.seen.addons[own.Name()].Spec.Checksum != w.holdings[own.Name()]
	if once && (hasOther || w.seen.shared[oncePrefix+own.Name()] != "") {
		return w.markDone(ctx, own.Name(), steps...)
	}
	isWithheld := func(f manifests.File) bool { return !slices.Contains(w.found.Marked, f.Path) }
	var worst statusList
	var errs []error
	for i, f := range steps {
		if isWithheld(f) {
			if len(errs) > 0 || len(worst) > 0 && worst[0].State != status.Applied {
				continue
			}
			if w.Hold {
				w.add(&worst, f, status.Pending, heldNote)
				continue
			}
			if err := w.reveal(f); err != nil {
				return status.Pending, "", err
			}
		}
		state, note, err := w.keepInStep(ctx, f)
		if state == status.Applied && err == nil && f.Hook != nil && f.Hook.Task != "" {
			state, note, err = w.awaitTask(ctx, f, slices.ContainsFunc(steps[i+1:], isWithheld))
		}
		if err != nil {
			errs = append(errs, err)
		}
		w.add(&worst, f, state, note)
	}
	overall := worst[0]
	if once && overall.State == status.Applied && len(errs) == 0 {
		return w.markDone(ctx, own.Name(), steps...)
	}
	w.waiting = w.waiting || overall.State == status.Pending && isWithheld(own)
	return overall.State, overall.Error, errors.Join(errs...)
}

// awaitTask says how a hook's Job or Pod stands. One that has been deleted runs again if it had
// failed, or if more is to come after it.
func (w *watcher) awaitTask(ctx context.Context, f manifests.File, moreToCome bool) (status.State, string, error) {
	var t kube.Task
	err := w.client.Get(ctx, f.Hook.Task, &t)
	switch {
	case kube.IsNotFound(err) && (moreToCome || w.failedTasks[f.Hook.Task]):
		delete(w.failedTasks, f.Hook.Task)
		_, err := w.applyAgain(ctx, f, w.seen.addons[f.Name()])
		return status.Pending, "runs the hook " + path.Base(f.Hook.Task) + " again", err
	case kube.IsNotFound(err):
		return status.Applied, "", nil
	case err != nil:
		return status.Pending, "", err
	}
	what := "the hook " + t.Kind + " " + t.Namespace + "/" + t.Name
	switch {
	case t.Succeeded():
		return status.Applied, "", nil
	case t.Failed():
		w.failedTasks[f.Hook.Task] = true
		return status.Failed, what + " has failed; see its logs, and delete it to run it again", nil
	}
	w.again = true
	return status.Pending, "waits for " + what, nil
}
