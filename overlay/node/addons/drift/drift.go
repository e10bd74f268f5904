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
	"kiln/internal/store"
	"kiln/internal/wait"
	"kiln/k3s"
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
	watches   map[kind]*watch
}

// watch follows the addon's objects of one kind.
type watch struct {
	kube.Resource
	// digests maps each object's path to its digest, as last seen.
	digests sync.Map
}

type kind struct {
	apiVersion, name string
}

// NewGuard returns the guard of an Addon. Its watches run among followers, and raise changed.
func NewGuard(client *kube.Client, addon string, changed wait.Signal, followers *sync.WaitGroup) *Guard {
	return &Guard{
		client: client, changed: changed, followers: followers, owner: k3s.OwnerHash(addon),
		watches: map[kind]*watch{},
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
	g.targets, g.Sum = targets, store.Checksum(data)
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
func (g *Guard) locate(ctx context.Context, k kind) (*watch, error) {
	if w := g.watches[k]; w != nil {
		return w, nil
	}
	r, err := g.client.Resource(ctx, k.apiVersion, k.name)
	w := &watch{Resource: r}
	if err != nil {
		return w, err
	}
	g.watches[k] = w
	changed := func(change kube.Change) {
		live, sum := jsonvalue.Object(change.Object), ""
		if change.Type != "DELETED" {
			sum = digest(live)
		}
		// A change of status alone leaves the digest as it was.
		path := r.Path(live.Text("metadata", "namespace"), live.Text("metadata", "name"))
		if old, _ := w.digests.Swap(path, sum); old != sum {
			g.changed.Raise()
		}
	}
	lost := func() {
		for path := range w.digests.Range {
			w.digests.Delete(path)
			g.changed.Raise()
		}
	}
	owned := r.Collection() + "?labelSelector=" + url.QueryEscape(k3s.OwnerLabel+"="+g.owner)
	g.followers.Go(func() { g.client.Follow(ctx, owned, changed, lost) })
	return w, nil
}
