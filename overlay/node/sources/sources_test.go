package sources

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"kiln/overlay/config/plan"
	"kiln/overlay/node/host/hosttest"
)

func TestOrder(t *testing.T) {
	want := []string{
		"/k3os/system/config.yaml", "/usr/share/kiln/config.yaml", "/proc/cmdline", "fetched",
		"/boot/config/Config.YML.txt", "/boot/config/config.d/a.yaml",
		"/var/lib/rancher/k3os/config.yaml", "/var/lib/rancher/k3os/config.d/no-extension",
		"/var/lib/kiln/config.d/10-a.yaml", "/var/lib/kiln/config.d/9-b.yaml",
	}
	s := hosttest.New(t)
	for _, path := range append([]string{
		"/boot/config/last-boot.txt", "/boot/config/config.d/._a.yaml", "/boot/config/config.d/Thumbs.db",
		"/var/lib/kiln/config.d/9-b.yaml~", "/var/lib/kiln/config.d/9-b.yaml.bak", "/var/lib/kiln/config.d/old/c.yaml",
	}, want...) {
		if path != "fetched" {
			s.Write(path, "")
		}
	}
	local := Read(s.Root)
	var got []string
	for _, source := range local.With([]plan.Source{{Name: "fetched"}}) {
		got = append(got, source.Name)
	}
	if diff := cmp.Diff(want, got); diff != "" || len(local.Faults) > 0 {
		t.Errorf("faults %v, sources (-want +got):\n%s", local.Faults, diff)
	}
}
