//go:build linux

package kernel

import (
	"strings"
	"testing"
	"testing/fstest"
)

func TestLoadOrder(t *testing.T) {
	index, err := readModuleIndex(fstest.MapFS{
		"modules.dep": {Data: []byte(`kernel/ahci.ko.xz: kernel/libahci.ko.xz kernel/libata.ko.xz
kernel/libahci.ko.xz: kernel/libata.ko.xz
kernel/libata.ko.xz:
kernel/dm-verity.ko.xz: kernel/libcrc32c.ko.xz
kernel/libcrc32c.ko.xz:
kernel/crc32c-intel.ko.xz:
kernel/crc32c_generic.ko:
kernel/usb-storage.ko.xz:
`)},
		"modules.alias": {Data: []byte(`# a comment
alias pci:v*d*sv*sd*bc01sc06i01* ahci
alias usb:v03EBp2002d01[0-3]?dc* usb_storage
alias of:N*T*Cvendor/sata ahci
alias crc32c crc32c_intel
alias crc32c crc32c_generic
alias virtio:d00000001v* virtio_net
`)},
		"modules.softdep": {Data: []byte("softdep libcrc32c pre: crc32c post: ahci\nsoftdep libata pre: ahci\n")},
	})
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		"pci:v00008086d00002922sv00001AF4sd00001100bc01sc06i01": "libata libahci ahci",
		"of:Nsata/0T(null)Cvendor/sata":                         "libata libahci ahci",
		"dm-verity":                                             "crc32c_intel crc32c_generic libcrc32c dm_verity",
		"usb:v03EBp2002d0120dc00":                               "usb_storage",
		"usb:v03EBp2002d0140dc00":                               "",
		"virtio:d00000001v00001AF4":                             "",
		"ext4":                                                  "",
	} {
		done := map[string]bool{}
		if got := strings.Join(append(index.loadOrder(name, done), index.loadOrder(name, done)...), " "); got != want {
			t.Errorf("%s loads %q, want %q", name, got, want)
		}
	}
	const cmdline = "quiet usb-storage.quirks=152d:0578:u usb_storage.delay_use=0 uas.x=1 " +
		"modprobe.blacklist=uas,usb-storage"
	if got := moduleParameters(cmdline, "usb_storage"); got != "quirks=152d:0578:u delay_use=0" {
		t.Errorf("the parameters are %q", got)
	}
	if got := index.loadOrder("usb_storage", blacklisted(cmdline)); got != nil {
		t.Errorf("%q is loaded in spite of the blacklist", got)
	}
}
