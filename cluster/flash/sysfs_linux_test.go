package flash

import (
	"io/fs"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"
)

func TestExamine(t *testing.T) {
	const disk, mounts = "sys/devices/usb1/block/sdb/", "proc/self/mountinfo"
	type files = map[string]string
	for _, test := range []struct {
		number string
		files  files
		want   string
	}{
		{"8:16", nil, "SanDisk Ultra"},
		{"8:16", files{disk + "device/vendor": "0x1af4", disk + "device/model": ""}, "unknown model"},
		{"8:16", files{disk + "device/vendor": "", disk + "device/model": "", disk + "device/name": "SC32G"}, "SC32G"},
		{"8:17", nil, "it is a partition; name the whole disk, /dev/sdb"},
		{"8:32", nil, "/sys does not list it"},
		{"8:16", files{disk + "ro": "1"}, "it is read-only"},
		{"8:16", files{disk + "queue/logical_block_size": "4096"}, "it has sectors of 4096 bytes"},
		{
			"8:16", files{mounts: `9 1 8:17 / /media/my\040card rw shared:1 - vfat /dev/sdb1 rw`},
			"/dev/sdb1 is mounted on /media/my card; unmount it first",
		},
		{"8:16", files{mounts: "9 1 8:16 / /mnt rw - iso9660 /dev/sdb ro"}, "/dev/sdb is mounted on /mnt"},
		{
			"8:16", files{mounts: "8 1 8:17 /x /mnt rw - ext4 /dev/root rw\n9 1 8:17 / / rw - ext4 /dev/root rw"},
			"it is this machine's system disk",
		},
		{"8:16", files{mounts: "9 1 0:35 /@ / rw - btrfs /dev/sdb1 rw"}, "it is this machine's system disk"},
		{"8:16", files{disk + "sdb1/holders/dm-0": ""}, "/dev/sdb1 is part of /dev/dm-0"},
		{"8:16", files{"proc/swaps": "Filename Type\n/dev/sdb1 partition 1 0 -2"}, "/dev/sdb1 is in use as swap"},
	} {
		root := fstest.MapFS{
			"sys/dev/block/8:16": {Mode: fs.ModeSymlink, Data: []byte("../../devices/usb1/block/sdb")},
			"sys/dev/block/8:17": {Mode: fs.ModeSymlink, Data: []byte("../../devices/usb1/block/sdb/sdb1")},
		}
		for _, layer := range []files{{
			disk + "dev": "8:16", disk + "ro": "0", disk + "queue/logical_block_size": "512", disk + "sdb1/dev": "8:17",
			disk + "sdb1/partition": "1",
			disk + "device/vendor":  "SanDisk ", disk + "device/model": "Ultra   ",
			mounts: "9 1 8:1 / / rw - ext4 /dev/sda1 rw\n9 1 8:170 / /b rw - ext4 /dev/sdb10 rw",
		}, test.files} {
			for name, text := range layer {
				root[name] = &fstest.MapFile{Data: []byte(text + "\n")}
			}
		}
		got, err := host{root}.examine(test.number)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, test.want) {
			t.Errorf("%s with %v gives %q, want %q", test.number, test.files, got, test.want)
		}
	}
}

func TestTheDiskOfARunningVMIsRefused(t *testing.T) {
	path := blankDisk(t, diskSize)
	f, err := os.Open(path)
	check(t, err)
	defer f.Close()
	check(t, unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: 100, Len: 1}))
	_, err = Open(path)
	wantError(t, err, "another program, such as a VM, is using it")
}
