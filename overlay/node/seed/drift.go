package seed

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"kiln/internal/jsonvalue"
	"kiln/internal/kube"
)

const (
	// A field that a controller has changed back after this many repairs in a row is left to it.
	maxRounds = 2
	// roundTime is how soon after a repair a change counts as an answer to it.
	roundTime = 2 * time.Minute
	// Whoever is behind it, an object gets at most maxRepairs in repairWindow.
	maxRepairs   = 10
	repairWindow = 10 * time.Minute
)

// target is one object of an enforced addon.
type target struct {
	kind            kind
	namespace, name string
	// patch sets all that the addon says about the object.
	patch object
	// sound is the digest that the object last had when it needed no repair.
	sound string
	// note says what is not repaired and why, and noted is the last note that became an event.
	note, noted string

	// harmed is set while the latest inspection asks for a repair, of the resource version in found.
	harmed          bool
	found, repaired string
	repairs         []time.Time
	// contested lists the fields that a controller changed; rounds counts the repairs of each.
	contested []string
	rounds    map[string]int
}

func newTarget(want object, owner string) *target {
	t := &target{
		kind: kind{want.text("apiVersion"), want.text("kind")}, rounds: map[string]int{},
		namespace: want.text("metadata", "namespace"), name: want.text("metadata", "name"),
	}
	dropNulls(map[string]any(want))
	labels := map[string]any{ownerLabel: owner}
	maps.Copy(labels, want.mapping("metadata", "labels"))
	metadata := map[string]any{"labels": labels}
	if annotations := want.mapping("metadata", "annotations"); annotations != nil {
		metadata["annotations"] = annotations
	}
	want["metadata"] = metadata
	delete(want, "status")
	if want["aggregationRule"] != nil {
		delete(want, "rules") // Kubernetes fills them in
	}
	t.patch = want
	return t
}

func (t *target) String() string {
	return t.kind.name + " " + strings.TrimPrefix(t.namespace+"/"+t.name, "/")
}

// inspect returns what has befallen an object, or "" if it needs no repair now.
func (w *watcher) inspect(ctx context.Context, g *guard, t *target) (string, error) {
	t.harmed, t.found, t.contested = false, "", nil
	r, err := w.locate(ctx, g, t.kind)
	path := r.path(t.namespace, t.name)
	if err == nil && t.sound != "" && g.digest(t.kind, path) == t.sound {
		return "", nil
	}
	var live object
	if err == nil {
		err = w.client.Get(ctx, path, &live)
	}
	if kube.IsNotFound(err) {
		t.sound = ""
		return t.ration("was deleted"), nil
	} else if err != nil {
		return "", err
	}
	// One that is being deleted cannot be made anew yet, and one that another addon took is left to it.
	owner := live.text("metadata", "labels", ownerLabel)
	if live.text("metadata", "deletionTimestamp") != "" || owner != "" && owner != g.owner || live.digest() == t.sound {
		return "", nil
	}
	t.sound, t.note = "", ""
	edited, err := w.editedFields(ctx, t, path, live)
	if err != nil || edited == nil {
		if err == nil {
			t.sound = live.digest()
		}
		return "", err
	}
	t.found = live.text("metadata", "resourceVersion")
	if t.found == t.repaired {
		t.sound, t.note = live.digest(), "differs in "+strings.Join(edited, ", ")+", which applying the addon does not change"
		return "", nil
	}
	return t.ration("was changed in " + strings.Join(edited, ", ")), nil
}

// editedFields returns the fields to put right. The API server judges, by a dry run of the patch,
// so its defaults, its spelling of values and what others added count as no edit.
func (w *watcher) editedFields(ctx context.Context, t *target, path string, live object) ([]string, error) {
	t.patch.mapping("metadata")["resourceVersion"] = live.text("metadata", "resourceVersion")
	var patched object
	err := w.client.Patch(ctx, path+"?dryRun=All", kube.StrategicPatch, t.patch, &patched)
	if kube.HasCode(err, http.StatusUnsupportedMediaType) {
		err = w.client.Patch(ctx, path+"?dryRun=All", kube.MergePatch, t.patch, &patched)
	}
	if kube.HasCode(err, http.StatusUnprocessableEntity) {
		t.note = "cannot be changed back; delete it to have it made anew"
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var edited, conceded []string
	for _, keys := range jsonvalue.Differences(live.essence(), patched.essence()) {
		field, controller := jsonvalue.Dotted(keys), live.controllerOf(keys)
		if field == "spec.replicas" {
			if scaled, err := w.isAutoscaled(ctx, live); err != nil {
				return nil, err
			} else if scaled {
				continue
			}
		}
		switch {
		case controller != "" && t.rounds[field] >= maxRounds:
			conceded = append(conceded, field+" to "+controller)
		case controller != "":
			t.contested = append(t.contested, field)
			fallthrough
		default:
			edited = append(edited, field)
		}
	}
	if conceded != nil {
		t.note = "is changed back after each repair, so kiln leaves " + strings.Join(conceded, ", ")
	}
	return edited, nil
}

func (w *watcher) isAutoscaled(ctx context.Context, live object) (bool, error) {
	namespace := live.text("metadata", "namespace")
	if namespace == "" {
		return false, nil
	}
	var scalers kube.List[object]
	err := w.client.Get(ctx, "/apis/autoscaling/v2/namespaces/"+namespace+"/horizontalpodautoscalers", &scalers)
	return slices.ContainsFunc(scalers.Items, func(scaler object) bool {
		ref := object(scaler.mapping("spec", "scaleTargetRef"))
		return ref.text("kind") == live.text("kind") && ref.text("name") == live.text("metadata", "name")
	}), err
}

// ration returns harm, unless the object has had its share of repairs for now.
func (t *target) ration(harm string) string {
	t.repairs = slices.DeleteFunc(t.repairs, func(at time.Time) bool { return time.Since(at) > repairWindow })
	if len(t.repairs) >= maxRepairs {
		t.note = "is changed or deleted after each repair, so repairs pause for some minutes"
		return ""
	}
	t.harmed = true
	return harm
}

// noteRepair records that k3s has been asked to apply the addon.
func (t *target) noteRepair() {
	if !t.harmed {
		return
	}
	inARow := len(t.repairs) > 0 && time.Since(t.repairs[len(t.repairs)-1]) < roundTime
	for _, field := range t.contested {
		if !inARow {
			t.rounds[field] = 0
		}
		t.rounds[field]++
	}
	t.repaired, t.repairs = t.found, append(t.repairs, time.Now())
}
