package seed

import (
	"bytes"
	"context"
	"crypto/sha1"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"

	"sigs.k8s.io/yaml"

	"kiln/internal/kube"
)

// ownerLabel is how k3s marks the objects of an Addon.
const ownerLabel = "objectset.rio.cattle.io/hash"

func ownerHash(name string) string {
	return fmt.Sprintf("%x", sha1.Sum([]byte("k3s.cattle.io/v1, Kind=Addon"+name+systemNamespace)))
}

// guard watches the objects of one enforced addon. While they rest it makes no request.
type guard struct {
	owner, sum string
	targets    []*target
	resources  map[kind]resource

	mu sync.Mutex
	// digests holds, for each watched kind, the digest of each object by its path.
	digests map[kind]map[string]string
}

type kind struct {
	apiVersion, name string
}

// resource is where the API server keeps a kind.
type resource struct {
	Name       string `json:"name"`
	Kind       string `json:"kind"`
	Namespaced bool   `json:"namespaced"`
	base       string
}

func (r resource) path(namespace, name string) string {
	if !r.Namespaced {
		return r.base + "/" + r.Name + "/" + url.PathEscape(name)
	}
	if namespace == "" {
		namespace = "default"
	}
	return r.base + "/namespaces/" + namespace + "/" + r.Name + "/" + url.PathEscape(name)
}

// enforce asks k3s to apply an addon again if one of its objects was deleted or edited.
func (w *watcher) enforce(ctx context.Context, f file, a addon) (State, string, error) {
	g, err := w.guardOf(f)
	if err != nil {
		return Applied, "", err
	}
	var harms, notes []string
	for _, t := range g.targets {
		harm, err := w.inspect(ctx, g, t)
		if err != nil {
			w.again = true
			notes = append(notes, fmt.Sprintf("cannot check %s: %v", t, err))
		}
		if harm != "" {
			harms = append(harms, t.String()+" "+harm)
		}
		if t.note != "" {
			notes = append(notes, t.String()+" "+t.note)
			if t.note != t.noted && w.emit(ctx, a, "NotRepaired", t.String()+" "+t.note) == nil {
				t.noted = t.note
			}
		}
	}
	if len(harms) > 0 {
		return Repairing, "", w.repair(ctx, f, a, g, strings.Join(harms, "; "))
	}
	if failure := w.seen.failures[f.name()]; failure != "" {
		return Failed, failure, nil
	}
	return Applied, strings.Join(notes, "; "), nil
}

// applyAgain has k3s apply a file that has not changed. Of several servers that ask at once, the
// resource version lets one through.
func (w *watcher) applyAgain(ctx context.Context, f file, a addon) (asked bool, _ error) {
	patch := map[string]any{
		"metadata": kube.Meta{ResourceVersion: a.ResourceVersion},
		"spec":     map[string]string{"checksum": repairPrefix + a.Spec.Checksum},
	}
	err := w.client.Patch(ctx, addonsPath+"/"+a.Name, kube.MergePatch, patch, nil)
	if kube.HasCode(err, http.StatusConflict) {
		w.again = true
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, touch(w.manifestPath(f.Path))
}

func (w *watcher) repair(ctx context.Context, f file, a addon, g *guard, harm string) error {
	if asked, err := w.applyAgain(ctx, f, a); !asked || err != nil {
		return err
	}
	for _, t := range g.targets {
		t.noteRepair()
	}
	return w.emit(ctx, a, "Repairing", harm+"; applying the addon again")
}

func (w *watcher) guardOf(f file) (*guard, error) {
	g := w.guards[f.name()]
	if g == nil {
		g = &guard{owner: ownerHash(f.name()), resources: map[kind]resource{}, digests: map[kind]map[string]string{}}
		w.guards[f.name()] = g
	}
	if g.sum == w.holdings[f.name()] {
		return g, nil
	}
	data, err := os.ReadFile(w.manifestPath(f.Path))
	if err != nil {
		return nil, err
	}
	if g.targets, err = readTargets(data, g.owner); err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", w.manifestPath(f.Path), err)
	}
	g.sum = checksum(data)
	return g, nil
}

// readTargets reads a file as the builder writes it: one object after each --- line.
func readTargets(data []byte, owner string) ([]*target, error) {
	var targets []*target
	for document := range bytes.SplitSeq(data, []byte("\n---\n")) {
		var want object
		keepNumbers := func(d *json.Decoder) *json.Decoder { d.UseNumber(); return d }
		if err := yaml.Unmarshal(document, &want, keepNumbers); err != nil {
			return nil, err
		}
		// A Job is meant to end, and may then be cleaned up.
		if want.text("metadata", "name") != "" && (want.text("kind") != "Job" || want.text("apiVersion") != "batch/v1") {
			targets = append(targets, newTarget(want, owner))
		}
	}
	return targets, nil
}

// resourceOf finds a kind's resource. It fails with 404 for a kind that is gone.
func (w *watcher) resourceOf(ctx context.Context, k kind) (resource, error) {
	base := "/apis/" + k.apiVersion
	if !strings.Contains(k.apiVersion, "/") {
		base = "/api/" + k.apiVersion
	}
	var list struct {
		Resources []resource `json:"resources"`
	}
	if err := w.client.Get(ctx, base, &list); err != nil {
		return resource{}, err
	}
	i := slices.IndexFunc(list.Resources, func(r resource) bool { return r.Kind == k.name && !strings.Contains(r.Name, "/") })
	if i < 0 {
		return resource{}, &kube.StatusError{Code: http.StatusNotFound, Message: "there is no kind " + k.name}
	}
	r := list.Resources[i]
	r.base = base
	return r, nil
}

// locate is resourceOf, and starts to watch the resource.
func (w *watcher) locate(ctx context.Context, g *guard, k kind) (resource, error) {
	if r, known := g.resources[k]; known {
		return r, nil
	}
	r, err := w.resourceOf(ctx, k)
	if err != nil {
		return resource{}, err
	}
	g.resources[k] = r
	changed := func(change kube.Change) {
		live, sum := object(change.Object), ""
		if change.Type != "DELETED" {
			sum = live.digest()
		}
		if g.setDigest(k, r.path(live.text("metadata", "namespace"), live.text("metadata", "name")), sum) {
			w.signal()
		}
	}
	lost := func() {
		if g.forget(k) {
			w.signal()
		}
	}
	w.follow(ctx, r.base+"/"+r.Name+"?labelSelector="+url.QueryEscape(ownerLabel+"="+g.owner), changed, lost)
	return r, nil
}

func (g *guard) digest(k kind, path string) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.digests[k][path]
}

// setDigest reports whether the digest is new. A change of status alone leaves it as it was.
func (g *guard) setDigest(k kind, path, sum string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.digests[k] == nil {
		g.digests[k] = map[string]string{}
	}
	changed := g.digests[k][path] != sum
	g.digests[k][path] = sum
	return changed
}

// forget drops what a watch had learnt, and reports whether that was anything.
func (g *guard) forget(k kind) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	knew := len(g.digests[k]) > 0
	delete(g.digests, k)
	return knew
}
