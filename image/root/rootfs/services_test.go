package rootfs

import (
	"testing"

	"kiln/image/root/units"
)

func TestTheTimeDaemonOfTheImageIsEnabled(t *testing.T) {
	f := newFixture(t)
	f.install("chrony",
		text(timeUnitsDir+"/50-chrony.list", "# chrony\nchrony.service\n"),
		text(units.VendorDir+"/chrony.service", "[Install]\nWantedBy=multi-user.target\n"))
	wantPresence(t, f.assemble().Root, map[string]bool{units.AdminDir + "/multi-user.target.wants/chrony.service": true})
}
