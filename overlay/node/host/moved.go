//go:build linux

package host

import (
	"context"
	"time"

	"kiln/overlay/node/host/accounts"
	"kiln/overlay/node/host/kept"
	"kiln/overlay/node/pods"
	"kiln/overlay/node/route"
)

// These have moved, and go once their callers have.
type (
	Link   = route.Link
	Kept   = kept.Item
	Router struct {
		Host *Host
		route.Router
	}
)

const LoneAddress = route.LoneAddress

var Links, StopPods, LoginID = route.Links, pods.Stop, accounts.LoginID

func (r *Router) Address(ctx context.Context, links []Link, now time.Time, alone bool) (string, error) {
	r.Root, r.Run = r.Host.Root, r.Host.System.Run
	return r.Router.Address(ctx, links, now, alone)
}
func (h *Host) Kept() ([]Kept, error)                { return kept.List(h.Root) }
func (h *Host) Forget(paths []string) error          { return kept.Forget(h.Root, paths) }
func (h *Host) Edit(path string) func([]byte) []byte { return kept.Edit(h.Root, path) }
