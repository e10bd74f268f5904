package seed

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"kiln/internal/fleet"
	"kiln/internal/kube"
	"kiln/internal/manifest"
)

// sweep removes what kiln seeded and this server lacks: what Prepare has buried, and what another
// server has applied that this one never had, or has applied again after the tombstone.
func (w *watcher) sweep(ctx context.Context, statuses *statusList) {
	for name, a := range w.seen.addons {
		f, unwanted := w.unwanted(a)
		if !unwanted {
			continue
		}
		remove := w.remove
		if rival(name, w.found.unmarked) != "" || fleet.PlacedByHand(w.seen.ledger, name) {
			remove = w.handOver
		}
		state, note, err := remove(ctx, f, a)
		if err != nil {
			w.again, note = true, err.Error()
		}
		statuses.add(f, state, note)
	}
	// A tombstone with no Addon has done its work, or never had any.
	var spent []string
	for name, graves := range w.found.graves {
		if _, exists := w.seen.addons[name]; !exists {
			spent = append(spent, graves...)
		}
	}
	err := w.withdraw(spent...)
	for _, rel := range w.found.holds {
		if !isMarked(w.manifestPath(duePath(addonName(rel)))) {
			err = errors.Join(err, w.withdraw(rel))
		}
	}
	w.again = w.again || err != nil
}

// unwanted reports whether an Addon came from a file that kiln manages, and should go.
func (w *watcher) unwanted(a addon) (file, bool) {
	_, source, _ := strings.Cut(a.Spec.Source, manifestsFolder)
	f := file{Path: addonPath(a.Name), Mode: manifest.ModeApply}
	if i := slices.IndexFunc(w.files, func(f file) bool { return f.name() == a.Name }); i >= 0 {
		f = w.files[i]
		if !f.isGone() || f.Mode == manifest.ModeOnce {
			return f, false
		}
	}
	// The objects of a user's file stay when the file goes, as they do on any k3s.
	byHand := a.Spec.Checksum == "" || w.seen.ledger[handPrefix+a.Name] == a.Spec.Checksum
	ours := source == f.Path && w.seen.ledger[oncePrefix+a.Name] == "" &&
		(f.Component == "" || isComponent(f.Component) && !byHand || w.disables(f.Path))
	return f, ours || path.Dir(source) == tombstoneFolder || len(w.found.graves[a.Name]) > 0
}

func (w *watcher) remove(ctx context.Context, f file, a addon) (State, string, error) {
	graves := w.found.graves[a.Name]
	if a.Spec.Checksum == checksum([]byte(tombstone)) {
		err := w.withdraw(graves...)
		if err == nil {
			err = w.client.Delete(ctx, addonsPath+"/"+a.Name)
		}
		if err == nil || kube.IsNotFound(err) {
			return omitted, "", nil
		}
		return Removing, "", err
	}
	if !slices.ContainsFunc(graves, isDue) {
		switch opponent, err := w.opponent(ctx, a.Name); {
		case err != nil:
			return Removing, "", err
		case opponent != "":
			return Differs, "server " + opponent + " has it, and no older image", nil
		case !w.settled(a.Name):
			return Removing, w.seen.failures[a.Name], nil
		}
	}
	if w.waiting && f.Component == "" {
		return Removing, "waits for another addon's hooks, after which that may take over its objects", nil
	}
	if err := w.uninstallAll(ctx, f); err != nil {
		return Removing, "", err
	}
	grave := tombstonePath(a.Name)
	if slices.Contains(w.found.skips, path.Base(grave)) {
		grave = tombstonePath(a.Name + ".removed")
	}
	if err := w.offer(grave, []byte(tombstone)); err != nil {
		return Removing, "", err
	}
	// k3s may delete the tombstone of a disabled file at any moment.
	err := errors.Join(unlessMissing(touch(w.manifestPath(grave))), w.withdraw(duePath(a.Name)))
	return Removing, w.seen.failures[a.Name], err
}

// handOver leaves an Addon to a user's file of its name, which makes k3s delete the objects that it
// lacks. Releases go first, since Helm would delete their CRDs.
func (w *watcher) handOver(ctx context.Context, f file, a addon) (State, string, error) {
	graves, own := w.found.graves[a.Name], rival(a.Name, w.found.unmarked)
	if own != "" && slices.ContainsFunc(graves, isDue) && w.checksumOf(own) != a.Spec.Checksum {
		if err := w.uninstallAll(ctx, f); err != nil {
			return Removing, "", err
		}
	}
	err := w.withdraw(graves...)
	if own != "" && a.Spec.Checksum == checksum([]byte(tombstone)) {
		err = errors.Join(err, touch(w.manifestPath(own))) // the tombstone was applied after it
	}
	return omitted, "", err
}
