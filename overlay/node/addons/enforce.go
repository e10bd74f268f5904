package addons

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"

	"kiln/internal/kube"
	"kiln/k3s"
	"kiln/overlay/node/addons/drift"
	"kiln/overlay/node/addons/manifests"
	"kiln/overlay/node/addons/status"
)

// enforce asks k3s to apply an addon again if one of its objects was deleted or edited.
func (w *watcher) enforce(ctx context.Context, f manifests.File, a addon) (status.State, string, error) {
	guard, err := w.guardOf(f)
	if err != nil {
		return status.Applied, "", err
	}
	found := guard.Inspect(ctx, func(note string) error { return w.emit(ctx, a, "NotRepaired", note) })
	w.again = w.again || found.Incomplete
	if len(found.Changes) > 0 {
		asked, err := w.applyAgain(ctx, f, a)
		if asked && err == nil {
			guard.NoteRepair()
			err = w.emit(ctx, a, "Repairing", strings.Join(found.Changes, "; ")+"; applying the addon again")
		}
		return status.Repairing, "", err
	}
	state, failure := w.unapplied(f.Name(), status.Applied)
	return state, cmp.Or(failure, strings.Join(found.Notes, "; ")), nil
}

func (w *watcher) guardOf(f manifests.File) (*drift.Guard, error) {
	guard := w.guards[f.Name()]
	if guard == nil {
		guard = drift.NewGuard(w.client, f.Name(), w.wake, &w.followers)
		w.guards[f.Name()] = guard
	}
	if guard.Sum == w.holdings[f.Name()] {
		return guard, nil
	}
	data, err := os.ReadFile(w.Path(f.Path))
	if err != nil {
		return nil, err
	}
	if err := guard.Load(data); err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", w.Path(f.Path), err)
	}
	return guard, nil
}

// applyAgain has k3s apply a file that has not changed. Of several servers that ask at once, the
// resource version lets one through.
func (w *watcher) applyAgain(ctx context.Context, f manifests.File, a addon) (asked bool, _ error) {
	patch := map[string]any{
		"metadata": kube.Meta{ResourceVersion: a.ResourceVersion},
		"spec":     map[string]string{"checksum": repairPrefix + a.Spec.Checksum},
	}
	err := w.client.Patch(ctx, k3s.AddonsPath+"/"+a.Name, kube.MergePatch, patch, nil)
	if kube.HasCode(err, http.StatusConflict) {
		w.again = true
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, w.Touch(f.Path)
}
