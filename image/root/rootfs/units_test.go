package rootfs

import "testing"

func TestTheTimeDaemonOfTheImageIsEnabled(t *testing.T) {
	f := newFixture(t)
	f.install("chrony",
		text(timeUnitsDir+"/50-chrony.list", "# chrony\nchrony.service\n"),
		text(vendorUnits+"/chrony.service", "[Install]\nWantedBy=multi-user.target\n"))
	wantPresence(t, f.assemble().Root, map[string]bool{adminUnits + "/multi-user.target.wants/chrony.service": true})
}
