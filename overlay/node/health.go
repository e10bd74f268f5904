//go:build linux

package node

import (
	"context"

	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/internal/store"
	"kiln/overlay/config/plan"
	"kiln/overlay/node/health"
	"kiln/overlay/node/report"
	"kiln/overlay/node/service"
	"kiln/overlay/node/supervisor"
)

// digestsFile holds what a report tells only to root.
const digestsFile = layout.RunDir + "/digests.json"

func digests(sources []plan.Source) map[string]string {
	all := map[string]string{}
	for _, source := range sources {
		if source.Err == nil {
			all[source.Name] = report.Digest(source.Data)
		}
	}
	return all
}

func subject(root string, image *manifest.Manifest, setup *supervisor.Setup, k report.K3s) health.Subject {
	s := health.Subject{Root: root, Image: image, Running: k.State == supervisor.StateRunning}
	if setup != nil {
		s.Config, s.Node = setup.Config, service.NodeName(setup)
	}
	return s
}

// Check is Status, but for root it has the digests, and a health that is checked now.
func (m Machine) Check(ctx context.Context) (report.Report, error) {
	r, err := m.Status(ctx)
	if err != nil || !m.Privileged {
		return r, err
	}
	image, err := manifest.Read(m.Root + layout.ManifestFile)
	if err != nil {
		return r, err
	}
	setup, _ := m.running() // the daemon's report has that fault
	r.Health = health.Check(ctx, subject(m.Root, image, setup, r.K3s), nil)
	return r, store.Load(m.Root+digestsFile, &r.Digests)
}
