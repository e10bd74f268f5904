//go:build linux

package upgrade

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"testing"

	"kiln/internal/update"
)

// goneRegistry serves an update's description and table, and none of its pack.
type goneRegistry struct{ update.Source }

func (r goneRegistry) Blob(
	ctx context.Context, blob update.Blob, span update.Span,
) (io.ReadCloser, update.Span, error) {
	if blob.Size > 64<<10 {
		return nil, span, errors.New("the registry has gone")
	}
	return r.Source.Blob(ctx, blob, span)
}

func TestAFailedDownloadKeepsTheWayBack(t *testing.T) {
	for _, family := range families {
		m, n, images := series(t, family)
		n = m.upgrade(n, images[1])
		u := images[2].updateThrough(t, testKey, func(s update.Source) update.Source { return goneRegistry{s} })
		wantError(t, n.Stage(t.Context(), u, Request{}), "has gone")
		previous, err := n.Previous(t.Context())
		must(t, err)
		must(t, n.Arm(previous, nil, Conditions{}))
		m.upgrade(m.pass(images[0]), images[3])
		if left, _ := filepath.Glob(m.path("state/upgrade.pack*")); len(left) > 0 {
			t.Errorf("%s: the downloads %q are left", family, left)
		}
	}
}
