//go:build linux

package blank

import (
	"os/exec"
	"strings"
	"testing"

	"kiln/overlay/config/plan"
	"kiln/overlay/node/host/hosttest"
)

func TestABlankDiskIsPartitioned(t *testing.T) {
	s := hosttest.New(t)
	s.Write("/dev/vdb", strings.Repeat("\x00", 20<<20))
	setup := plan.Setup{Device: "/dev/vdb2", Disk: "/dev/vdb", Layout: []int{25, 75}}
	if err := (Disks{Root: s.Root, Run: s.Run}).partition(t.Context(), setup); err != nil {
		t.Fatal(err)
	}
	out, err := exec.Command("partx", "--raw", "--noheadings", "--output=NR,START,SIZE",
		s.Root+"/dev/vdb").CombinedOutput()
	if err != nil || string(out) != "1 2048 5M\n2 12288 13M\n" {
		t.Errorf("partx says %v\n%s", err, out)
	}
}
