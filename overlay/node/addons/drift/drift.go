// Package drift finds the objects of an enforced addon that were edited or deleted. It changes none:
// the repair is to have k3s apply the addon again.
package drift

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"sync"

	"sigs.k8s.io/yaml"

	"kiln/internal/jsonvalue"
	"kiln/internal/kube"
	"kiln/internal/wait"
	"kiln/k3s"
	"kiln/overlay/node/addons/manifests"
)

// Guard watches the objects of one addon. While they rest it makes no request.
type Guard struct {
	// Sum is the checksum of the manifest that was last loaded.
	Sum string

	client    *kube.Client
	changed   wait.Signal
	followers *sync.WaitGroup
	owner     string
	targets   []*target
	resources map[kind]kube.Resource

	mu sync.Mutex
	// digests holds, for each watched kind, the digest of each object by its path.
	digests map[kind]map[string]string
}

type kind struct {
	apiVersion, name string
}

// NewGuard returns the guard of an Addon. Its watches run among followers, and raise changed.
func NewGuard(client *kube.Client, addon string, changed wait.Signal, followers *sync.WaitGroup) *Guard {
	return &Guard{
		client: client, changed: changed, followers: followers, owner: k3s.OwnerHash(addon),
		resources: map[kind]kube.Resource{}, digests: map[kind]map[string]string{},
	}
}

// Load reads the addon's manifest, which is as the builder writes it: one object after each --- line.
func (g *Guard) Load(data []byte) error {
	keepNumbers := func(d *json.Decoder) *json.Decoder { d.UseNumber(); return d }
	var targets []*target
	for document := range bytes.SplitSeq(data, []byte("\n---\n")) {
		var want jsonvalue.Object
		if err := yaml.Unmarshal(document, &want, keepNumbers); err != nil {
			return err
		}
		// A Job is meant to end, and may then be cleaned up.
		if want.Text("metadata", "name") != "" && (want.Text("kind") != "Job" || want.Text("apiVersion") != "batch/v1") {
			targets = append(targets, newTarget(want, g.owner))
		}
	}
	g.targets, g.Sum = targets, manifests.Checksum(data)
	return nil
}

// Findings are the outcome of an inspection.
type Findings struct {
	// Changes call for a repair. Notes say what is not repaired, and why.
	Changes, Notes []string
	// Incomplete means that some object could not be checked.
	Incomplete bool
}

// Inspect compares the objects with the manifest. It passes each new note to announce, until that succeeds.
func (g *Guard) Inspect(ctx context.Context, announce func(note string) error) (found Findings) {
	for _, t := range g.targets {
		change, err := g.inspect(ctx, t)
		if err != nil {
			found.Incomplete = true
			found.Notes = append(found.Notes, fmt.Sprintf("cannot check %s: %v", t, err))
		}
		if change != "" {
			found.Changes = append(found.Changes, t.String()+" "+change)
		}
		if t.note != "" {
			found.Notes = append(found.Notes, t.String()+" "+t.note)
			if t.note != t.noted && announce(t.String()+" "+t.note) == nil {
				t.noted = t.note
			}
		}
	}
	return found
}

// NoteRepair records that k3s has been asked to apply the addon.
func (g *Guard) NoteRepair() {
	for _, t := range g.targets {
		t.noteRepair()
	}
}

// locate finds a kind's resource, and starts to watch it.
func (g *Guard) locate(ctx context.Context, k kind) (kube.Resource, error) {
	if r, known := g.resources[k]; known {
		return r, nil
	}
	r, err := g.client.Resource(ctx, k.apiVersion, k.name)
	if err != nil {
		return r, err
	}
	g.resources[k] = r
	changed := func(change kube.Change) {
		live, sum := jsonvalue.Object(change.Object), ""
		if change.Type != "DELETED" {
			sum = digest(live)
		}
		g.setWatched(k, r.Path(live.Text("metadata", "namespace"), live.Text("metadata", "name")), sum)
	}
	owned := r.Collection() + "?labelSelector=" + url.QueryEscape(k3s.OwnerLabel+"="+g.owner)
	g.followers.Go(func() { g.client.Follow(ctx, owned, changed, func() { g.forget(k) }) })
	return r, nil
}

// watched returns an object's digest as its watch last saw it.
func (g *Guard) watched(k kind, path string) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.digests[k][path]
}

// setWatched raises the signal for a new digest. A change of status alone leaves it as it was.
func (g *Guard) setWatched(k kind, path, sum string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.digests[k] == nil {
		g.digests[k] = map[string]string{}
	}
	if g.digests[k][path] != sum {
		g.digests[k][path] = sum
		g.changed.Raise()
	}
}

// forget drops what a watch had learnt.
func (g *Guard) forget(k kind) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.digests[k]) > 0 {
		g.changed.Raise()
	}
	delete(g.digests, k)
}
