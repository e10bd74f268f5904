//go:build linux

package upgrade

import (
	"slices"

	"kiln/internal/fleet"
	"kiln/internal/kube"
	"kiln/internal/manifest"
	"kiln/internal/update"
)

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

// Awaited returns the nodes that have yet to get this node's container images, by following it from
// an image. With no registry, their pods would not start if a manifest named those now.
func (n *Node) Awaited(peers []Peer, self string, from update.Summary) (names []string) {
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

// Release records that the addons and components may change.
func (n *Node) Release() error {
	return n.change("record the end of the hold", func(r *Record) { r.HeldFrom = nil })
}
