//go:build linux

package upgrade

import (
	"context"
	"fmt"
	"log"
	"slices"
	"time"

	"kiln/internal/fleet"
	"kiln/internal/kube"
	"kiln/internal/manifest"
	"kiln/internal/update"
	"kiln/internal/wait"
	"kiln/overlay/node/service"
)

// holdPause parts two looks at all Node objects.
const holdPause = 15 * time.Second

// Holds reports whether the addons and components are to stay as they are.
func (g *Guard) Holds() bool { return g.hold.Load() != nil }

// endHold ends the hold, once all nodes have the container images that the new manifests may name.
func (g *Guard) endHold(ctx context.Context) {
	for ; ctx.Err() == nil; wait.Sleep(ctx, holdPause) {
		if why := g.holdReason(ctx); why != "" {
			if why != *g.hold.Swap(&why) {
				g.HoldChanged.Raise()
			}
			continue
		}
		if err := g.change("record the end of the hold", func(r *Record) { r.HeldFrom = nil }); err != nil {
			log.Print(err) // the next boot looks again
		}
		g.hold.Store(nil)
		g.HoldChanged.Raise()
		return
	}
}

// holdReason says what the hold waits for, or is "".
func (g *Guard) holdReason(ctx context.Context) string {
	v := g.view.Load()
	if v == nil || v.setup == nil || g.RehearsalIsOver() {
		return "k3s"
	}
	record, _ := g.Record() // the report shows a fault of it
	if record.HeldFrom == nil || !v.setup.Config.ServesAPI() {
		return ""
	}
	var nodes kube.List[Peer]
	if err := g.get(ctx, v.setup, "/api/v1/nodes", &nodes); err != nil {
		return "the API"
	}
	names := g.awaited(nodes.Items, service.NodeName(v.setup), *record.HeldFrom)
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf("the nodes that lack this image's container images (%d, %s among them); upgrade or delete those",
		len(names), names[0])
}

// Peer is the part of a Node object that tells which container images it has.
type Peer struct {
	kube.Meta `json:"metadata"`
	Status    struct {
		// Images are only the largest, so a node may have one that it does not list.
		Images []peerImage `json:"images"`
	} `json:"status"`
}

type peerImage struct {
	Names []string `json:"names"`
}

func (p Peer) lacks(image manifest.Image) bool {
	return !slices.ContainsFunc(p.Status.Images, func(i peerImage) bool { return slices.Contains(i.Names, image.Name) })
}

// awaited returns the nodes that have yet to get this node's container images, by following it from
// an image. With no registry, their pods would not start if a manifest named those now.
func (n *Node) awaited(peers []Peer, self string, from update.Summary) (names []string) {
	for _, p := range peers {
		s := fleet.Read[fleet.Status](p.Annotations, fleet.StatusAnnotation)
		if s == nil || p.Name == self || s.Image.String() == n.Image.String() {
			continue
		}
		behind := s.Image.String() == from.String() || n.Image.Follows(s.Image)
		if behind && slices.ContainsFunc(n.Preloaded, p.lacks) {
			names = append(names, p.Name)
		}
	}
	return names
}
