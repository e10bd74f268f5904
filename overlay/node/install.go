//go:build linux

package node

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/overlay/config"
	"kiln/overlay/config/plan"
	"kiln/overlay/node/datasource"
	"kiln/overlay/node/sources"
)

// InstallRequest returns what the config asks of the installer, which calls it. There is no network yet.
func InstallRequest(ctx context.Context) (layout.InstallRequest, error) {
	image, err := manifest.Read(layout.ManifestFile)
	if err != nil {
		return layout.InstallRequest{}, err
	}
	local := sources.Read("/")
	fetched, unread := datasource.Load(ctx, datasource.Options{
		Dir: layout.CarryDir, Named: config.Translate(local.With(nil), image).DataSources, Cmdline: local.Cmdline,
		Translate: func(fetched []plan.Source) *plan.Plan { return config.Translate(local.With(fetched), image) },
	})
	all := local.With(fetched)
	p := config.Translate(all, image)

	digest := sha256.New()
	for _, s := range all {
		fmt.Fprintf(digest, "%d %s", len(s.Data), s.Data)
	}
	request := layout.InstallRequest{
		Device: p.Install.Device, Wipe: p.Install.Wipe, PowerOff: p.Install.PowerOff,
		Digest: fmt.Sprintf("%x", digest.Sum(nil)),
	}
	for _, d := range slices.Concat(local.Faults, p.Diagnostics) {
		if d.Severity == diag.Error {
			request.Errors = append(request.Errors, diag.Printable(d.Error()))
		}
	}
	// The node will read a remote source itself. Here it matters only if it might have named the disk.
	if unread != nil && request.Device == "" {
		request.Errors = append(request.Errors, diag.Printable(unread.Error()))
	}
	return request, nil
}
