package addons

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"kiln/internal/fleet"
	"kiln/internal/kube"
	"kiln/internal/manifest"
	"kiln/k3s"
	"kiln/overlay/node/addons/manifests"
	"kiln/overlay/node/addons/status"
)

// sweep removes what kiln applied and this server lacks: what Prepare has marked, and what another
// server has applied that this one never had, or has applied again after the tombstone.
func (w *watcher) sweep(ctx context.Context, statuses *statusList) {
	for name, a := range w.seen.addons {
		f, unwanted := w.unwanted(a)
		if !unwanted {
			continue
		}
		remove := w.remove
		if w.found.UserFile(name) != "" || fleet.PlacedByHand(w.seen.shared, name) {
			remove = w.handOver
		}
		state, note, err := remove(ctx, f, a)
		if err != nil {
			w.again, note = true, err.Error()
		}
		w.add(statuses, f, state, note)
	}
	// A tombstone with no Addon has done its work, or never had any.
	var spent []string
	for name, tombstones := range w.found.Tombstones {
		if _, exists := w.seen.addons[name]; !exists {
			spent = append(spent, tombstones...)
		}
	}
	err := errors.Join(w.Withdraw(spent...), w.ReleaseHolds(w.found))
	w.again = w.again || err != nil
}

// unwanted reports whether an Addon came from a file that kiln manages, and should go.
func (w *watcher) unwanted(a addon) (manifests.File, bool) {
	// Another server may have applied it, from another data folder.
	folder := strings.TrimPrefix(w.K3s.ManifestsDir(), path.Clean(w.K3s.DataDir()))
	_, source, _ := strings.Cut(a.Spec.Source, folder+"/")
	f := manifests.File{Path: manifests.AddonPath(a.Name), Mode: manifest.ModeApply}
	if i := slices.IndexFunc(w.files, func(f manifests.File) bool { return f.Name() == a.Name }); i >= 0 {
		f = w.files[i]
		if !f.IsGone() || f.Mode == manifest.ModeOnce {
			return f, false
		}
	}
	// The objects of a user's file stay when the file goes, as they do on any k3s.
	byHand := a.Spec.Checksum == "" || w.seen.shared[handPrefix+a.Name] == a.Spec.Checksum
	ours := source == f.Path && w.seen.shared[oncePrefix+a.Name] == "" &&
		(f.Component == "" || w.IsComponent(f.Component) && !byHand || w.K3s.Deletes(f.Path))
	return f, ours || manifests.IsTombstone(source) || len(w.found.Tombstones[a.Name]) > 0
}

func (w *watcher) remove(ctx context.Context, f manifests.File, a addon) (status.State, string, error) {
	if a.Spec.Checksum == manifests.TombstoneSum {
		err := w.Withdraw(w.found.Tombstones[a.Name]...)
		if err == nil {
			err = w.client.Delete(ctx, k3s.AddonsPath+"/"+a.Name)
		}
		if err == nil || kube.IsNotFound(err) {
			return status.Omitted, "", nil
		}
		return status.Removing, "", err
	}
	if !w.found.IsDue(a.Name) {
		switch peer, err := w.disagreeingPeer(ctx, a.Name); {
		case err != nil:
			return status.Removing, "", err
		case peer != "":
			return status.Differs, "server " + peer + " has it, and no older image", nil
		case !w.settled(a.Name):
			return status.Removing, w.seen.failures[a.Name], nil
		}
	}
	if w.waiting && f.Component == "" {
		return status.Removing, "waits for another addon's hooks, after which that may take over its objects", nil
	}
	if err := w.uninstallAll(ctx, f); err != nil {
		return status.Removing, "", err
	}
	return status.Removing, w.seen.failures[a.Name], w.OfferTombstone(a.Name, w.found)
}

// handOver leaves an Addon to a user's file of its name, which makes k3s delete the objects that it
// lacks. Releases go first, since Helm would delete their CRDs.
func (w *watcher) handOver(ctx context.Context, f manifests.File, a addon) (status.State, string, error) {
	tombstones, own := w.found.Tombstones[a.Name], w.found.UserFile(a.Name)
	if own != "" && w.found.IsDue(a.Name) && w.ChecksumOf(own) != a.Spec.Checksum {
		if err := w.uninstallAll(ctx, f); err != nil {
			return status.Removing, "", err
		}
	}
	err := w.Withdraw(tombstones...)
	if own != "" && a.Spec.Checksum == manifests.TombstoneSum {
		err = errors.Join(err, w.Touch(own)) // the tombstone was applied after it
	}
	return status.Omitted, "", err
}
