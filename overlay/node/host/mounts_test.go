//go:build linux

package host

import (
	"fmt"
	"strings"
	"testing"

	"kiln/overlay/config/plan"
	"kiln/overlay/node/host/hosttest"
)

func TestMountByLabel(t *testing.T) {
	const label, start = "/dev/disk/by-label/D", "systemctl start -- mnt-d.mount"
	zeros := strings.Repeat("\x00", 2<<20)
	whole := plan.Setup{Device: "/dev/vdb", Label: "D", Options: []string{"-m", "0"}}
	part := plan.Setup{Device: "/dev/vdb1", Label: "D", Disk: "/dev/vdb", Layout: []int{100}}
	for _, c := range []struct {
		name    string
		setup   plan.Setup
		devices map[string]string
		ran     []string
		fault   string
	}{
		{"blank", whole, map[string]string{"/dev/vdb": zeros}, []string{"mkfs.ext4 -L D -m 0 /dev/vdb", start}, ""},
		{"the label is on another disk", whole, map[string]string{"/dev/vdb": zeros, label: "fs"}, []string{start}, ""},
		{"used", whole, map[string]string{"/dev/vdb": zeros + "x"}, nil, "holds data, so it was not formatted"},
		{"missing", whole, nil, nil, "there is no /dev/vdb yet"},
		{"cut off after partitioning", part, map[string]string{"/dev/vdb": "table", "/dev/vdb1": zeros},
			[]string{"mkfs.ext4 -L D /dev/vdb1", start}, ""},
		{"used, with no partition", part, map[string]string{"/dev/vdb": "x" + zeros}, nil,
			"holds data, so it was not partitioned"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := hosttest.New(t)
			for device, content := range c.devices {
				s.Write(device, content)
			}
			err := newHost(s).Mount(t.Context(), []plan.Mount{
				{Device: label, Path: "/mnt/d", Unit: "mnt-d.mount", Format: true, Setup: c.setup},
			})
			if (err == nil) != (c.fault == "") || !strings.Contains(fmt.Sprint(err), c.fault) {
				t.Errorf("got %v, want %q", err, c.fault)
			}
			expectRan(t, s, c.ran...)
			for device, content := range c.devices {
				if s.Read(device) != content {
					t.Errorf("%s has changed", device)
				}
			}
		})
	}
}

func TestOnlyBlankDisksAreFormatted(t *testing.T) {
	zeros := strings.Repeat("\x00", 2<<20)
	start := "systemctl start -- mnt-data.mount"
	for _, c := range []struct {
		name, disk string
		format     bool
		ran        []string
		fault      string
	}{
		{"blank", zeros, true, []string{"mkfs.ext4 /dev/vdb", start}, ""},
		{"not asked", zeros, false, nil, "is blank"},
		{"a damaged file system", zeros[:70000] + "x" + zeros, true, []string{start}, ""},
		{"a RAID member", zeros + "x" + zeros[:4096], true, []string{start}, ""},
		{"missing", "", true, nil, "there is no /dev/vdb yet"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := hosttest.New(t)
			if c.disk != "" {
				s.Write("/dev/vdb", c.disk)
			}
			err := newHost(s).Mount(t.Context(), []plan.Mount{
				{Device: "/dev/vdb", Path: "/mnt/data", Unit: "mnt-data.mount", Format: c.format},
			})
			if (err == nil) != (c.fault == "") || !strings.Contains(fmt.Sprint(err), c.fault) {
				t.Errorf("got %v, want %q", err, c.fault)
			}
			expectRan(t, s, c.ran...)
		})
	}
}
