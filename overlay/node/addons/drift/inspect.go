package drift

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"kiln/internal/jsonvalue"
	"kiln/internal/kube"
	"kiln/k3s"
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
	patch jsonvalue.Object
	// intact is the digest that the object last had when it needed no repair.
	intact string
	// note says what is not repaired and why, and noted is the last note that became an event.
	note, noted string

	// drifted is set while the latest inspection asks for a repair, of the resource version in found.
	drifted         bool
	found, repaired string
	repairs         []time.Time
	// contested lists the fields that a controller changed; rounds counts the repairs of each.
	contested []string
	rounds    map[string]int
}

func newTarget(want jsonvalue.Object, owner string) *target {
	t := &target{
		kind: kind{want.Text("apiVersion"), want.Text("kind")}, rounds: map[string]int{},
		namespace: want.Text("metadata", "namespace"), name: want.Text("metadata", "name"),
	}
	dropNulls(map[string]any(want))
	labels := map[string]any{k3s.OwnerLabel: owner}
	maps.Copy(labels, want.Map("metadata", "labels"))
	metadata := map[string]any{"labels": labels}
	if annotations := want.Map("metadata", "annotations"); annotations != nil {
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

// inspect returns what has happened to an object, or "" if it needs no repair now.
func (g *Guard) inspect(ctx context.Context, t *target) (string, error) {
	t.drifted, t.found, t.contested = false, "", nil
	w, err := g.locate(ctx, t.kind)
	path := w.Path(t.namespace, t.name)
	if watched, _ := w.digests.Load(path); t.intact != "" && watched == t.intact {
		return "", nil
	}
	var live jsonvalue.Object
	if err == nil {
		err = g.client.Get(ctx, path, &live)
	}
	if kube.IsNotFound(err) {
		t.intact = ""
		return t.limit("was deleted"), nil
	} else if err != nil {
		return "", err
	}
	// One that is being deleted cannot be made anew yet, and one that another addon took is left to it.
	owner := live.Text("metadata", "labels", k3s.OwnerLabel)
	deleting := live.Text("metadata", "deletionTimestamp") != ""
	if deleting || owner != "" && owner != g.owner || digest(live) == t.intact {
		return "", nil
	}
	t.intact, t.note = "", ""
	edited, err := g.editedFields(ctx, t, path, live)
	if err != nil {
		return "", err
	} else if edited == nil {
		t.intact = digest(live)
		return "", nil
	}
	t.found = live.Text("metadata", "resourceVersion")
	if t.found == t.repaired {
		t.intact = digest(live)
		t.note = "differs in " + strings.Join(edited, ", ") + ", which applying the addon does not change"
		return "", nil
	}
	return t.limit("was changed in " + strings.Join(edited, ", ")), nil
}

// editedFields returns the fields to put right. The API server judges, by a dry run of the patch,
// so its defaults, its spelling of values and what others added count as no edit.
func (g *Guard) editedFields(ctx context.Context, t *target, path string, live jsonvalue.Object) ([]string, error) {
	t.patch.Map("metadata")["resourceVersion"] = live.Text("metadata", "resourceVersion")
	var patched jsonvalue.Object
	err := g.client.Patch(ctx, path+"?dryRun=All", kube.StrategicPatch, t.patch, &patched)
	if kube.HasCode(err, http.StatusUnsupportedMediaType) {
		err = g.client.Patch(ctx, path+"?dryRun=All", kube.MergePatch, t.patch, &patched)
	}
	if kube.HasCode(err, http.StatusUnprocessableEntity) {
		t.note = "cannot be changed back; delete it to have it made anew"
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var edited, conceded []string
	for _, keys := range jsonvalue.Differences(essence(live), essence(patched)) {
		field, controller := jsonvalue.Dotted(keys), controllerOf(live, keys)
		if field == "spec.replicas" {
			if scaled, err := g.isAutoscaled(ctx, live); err != nil {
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

func (g *Guard) isAutoscaled(ctx context.Context, live jsonvalue.Object) (bool, error) {
	namespace := live.Text("metadata", "namespace")
	if namespace == "" {
		return false, nil
	}
	var scalers kube.List[jsonvalue.Object]
	err := g.client.Get(ctx, "/apis/autoscaling/v2/namespaces/"+namespace+"/horizontalpodautoscalers", &scalers)
	return slices.ContainsFunc(scalers.Items, func(scaler jsonvalue.Object) bool {
		ref := jsonvalue.Object(scaler.Map("spec", "scaleTargetRef"))
		return ref.Text("kind") == live.Text("kind") && ref.Text("name") == live.Text("metadata", "name")
	}), err
}

// limit returns change, unless the object has had its share of repairs for now.
func (t *target) limit(change string) string {
	t.repairs = slices.DeleteFunc(t.repairs, func(at time.Time) bool { return time.Since(at) > repairWindow })
	if len(t.repairs) >= maxRepairs {
		t.note = "is changed or deleted after each repair, so repairs pause for some minutes"
		return ""
	}
	t.drifted = true
	return change
}

func (t *target) noteRepair() {
	if !t.drifted {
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
