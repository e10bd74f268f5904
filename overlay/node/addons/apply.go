package addons

import (
	"context"
	"errors"

	"kiln/internal/manifest"
	"kiln/overlay/node/addons/manifests"
	"kiln/overlay/node/addons/status"
)

const heldNote = "waits for the end of the upgrade"

// unapplied returns the state of a file that k3s has yet to apply.
func (w *watcher) unapplied(name string, otherwise status.State) (status.State, string) {
	if failure := w.seen.failures[name]; failure != "" {
		return status.Failed, failure
	}
	return otherwise, ""
}

func (w *watcher) keepInStep(ctx context.Context, f manifests.File) (status.State, string, error) {
	a, sum := w.seen.addons[f.Name()], w.holdings[f.Name()]
	state, note := w.unapplied(f.Name(), status.Pending)
	switch {
	case sum == manifests.Missing:
		return status.Pending, "its file is missing, and comes back when k3s starts", nil
	case a.Spec.Checksum == repairPrefix+sum:
		state, note = w.unapplied(f.Name(), status.Repairing)
		return state, note, w.Touch(f.Path)
	case a.Spec.Checksum == sum:
		var err error
		if state, note = w.unapplied(f.Name(), status.Applied); f.Mode == manifest.ModeEnforce {
			state, note, err = w.enforce(ctx, f, a)
		}
		if state != status.Applied || note != "" || err != nil {
			return state, note, err
		}
		return w.checkReleases(ctx, f)
	case w.Hold && w.IsComponent(f.Component):
		return status.Pending, heldNote, nil
	}
	peer, err := w.disagreeingPeer(ctx, f.Name())
	if peer != "" && state != status.Failed {
		state, note = status.Differs, "server "+peer+" has another version of it, and no older image"
	}
	if err == nil && peer == "" && !w.Hold && w.settled(f.Name()) {
		err = w.Touch(f.Path)
	}
	return state, note, err
}

// applyOnce shows k3s an addon's file until some server has applied it, and never after.
func (w *watcher) applyOnce(ctx context.Context, f manifests.File) (status.State, string, error) {
	if w.seen.shared[oncePrefix+f.Name()] != "" || w.wasApplied(f) {
		return w.markDone(ctx, f.Name(), f)
	}
	state, note := w.unapplied(f.Name(), status.Pending)
	if w.Hold {
		return state, note, nil
	}
	return state, note, w.reveal(f)
}

// markDone takes a once addon's files away from k3s for good.
func (w *watcher) markDone(ctx context.Context, name string, files ...manifests.File) (status.State, string, error) {
	errs := []error{w.setShared(ctx, oncePrefix+name, string(status.Done))}
	for _, f := range files {
		errs = append(errs, w.Withdraw(f.Path))
	}
	return status.Done, "", errors.Join(errs...)
}

// reveal shows k3s one of the image's files.
func (w *watcher) reveal(f manifests.File) error {
	content, err := w.Content(f)
	if err != nil {
		return err
	}
	return w.Offer(f.Path, content)
}
