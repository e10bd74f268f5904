package mounts

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"kiln/overlay/config/draft"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/value"
)

const maxPartitions = 100

// intoEntries returns a reader that keeps a map's values by key, for when all sources are read.
func intoEntries(entries *map[string]*value.Value) func(value.Value) {
	return func(v value.Value) {
		for _, entry := range v.Entries() {
			*draft.Entry(entries, entry.Key) = entry
		}
	}
}

var dottedDevice = regexp.MustCompile(`^(/dev/\w+|[\w-]+)\.(\d+)$`)

// resolve follows an alias, and reads cloud-init's NAME.N as a partition of NAME.
func (r *Reader) resolve(device string) string {
	number := "0"
	if m := dottedDevice.FindStringSubmatch(device); m != nil {
		device, number = m[1], m[2]
	}
	if alias := r.aliases[device]; alias != nil {
		device = Device(*alias)
	}
	return partitionOf(device, number)
}

// partitionOf names a partition as the kernel and udev do. Number 0 is the whole disk.
func partitionOf(disk, number string) string {
	switch {
	case number == "0":
		return disk
	case strings.HasPrefix(disk, "/dev/disk/"):
		return disk + "-part" + number
	case strings.TrimRight(disk, "0123456789") != disk:
		return disk + "p" + number
	}
	return disk + number
}

// namesFileSystem reports whether a device is found by what is on it, which a blank one cannot be.
func namesFileSystem(device string) bool {
	return strings.HasPrefix(device, "/dev/disk/by-label/") || strings.HasPrefix(device, "/dev/disk/by-uuid/")
}

var onlyBlank = value.Unsupported("only a blank disk is partitioned or formatted, and only by mkfs")

// finishDisks gives each mount the entries of fs_setup and disk_setup that lead to its file system.
func (r *Reader) finishDisks() {
	// free holds the partitions that no entry of fs_setup has taken yet.
	free := map[string]plan.Setup{}
	for _, key := range slices.Sorted(maps.Keys(r.tables)) {
		table := *r.tables[key]
		setup := plan.Setup{Disk: r.resolve(Device(table.WithText(key)))}
		table.Read(value.Keys{
			"layout": value.Into(&setup.Layout, diskLayout), "table_type": value.Skip, "overwrite": onlyBlank,
		})
		for i := range setup.Layout {
			setup.Device = partitionOf(setup.Disk, strconv.Itoa(i+1))
			free[setup.Device] = setup
		}
	}
	for _, setup := range r.setups.Items {
		r.applySetup(setup, free)
	}
	used := map[string]bool{}
	for _, m := range r.byPath {
		if setup, ok := free[m.Device]; ok && m.Format && m.Setup.Device == "" {
			m.Setup = setup
		}
		used[m.Setup.Disk] = true
	}
	for key, table := range r.tables {
		if !used[r.resolve(Device(table.WithText(key)))] && !table.Get("layout").IsOff() {
			table.Warnf("is ignored; kiln partitions a disk only for a file system that fs_setup makes and mounts names")
		}
	}
}

// diskLayout reads true, for one partition, or a list of percentages, each alone or with a type.
func diskLayout(v value.Value) []int {
	if !v.IsList() {
		if truth, _ := v.Truth(); truth {
			return []int{100}
		}
		return nil
	}
	var shares []int
	left := int64(100)
	for _, item := range v.Items() {
		if item.IsList() {
			item = item.AllItems()[0]
		}
		if left == 0 {
			v.Errorf("adds up to more than 100 percent")
			return nil
		}
		share := item.Int(1, left)
		shares, left = append(shares, int(share)), left-share
	}
	return shares
}

// maxLabel is the longest label that mkfs keeps whole.
var maxLabel = map[string]int{"xfs": 12, "btrfs": 255}

// applySetup takes an entry of fs_setup as leave to format a blank device that a mount names, by path or by label.
func (r *Reader) applySetup(v value.Value, free map[string]plan.Setup) {
	var device, kind, label, partition string
	var options []string
	if !v.Clean(func() {
		v.Read(value.Keys{
			"device": value.Into(&device, Device), "filesystem": value.Into(&kind, mountType),
			"label": value.Into(&label, value.Value.Word), "partition": value.Into(&partition, value.Value.Word),
			"extra_opts": value.Into(&options, mkfsOptions),
			"overwrite":  onlyBlank, "replace_fs": onlyBlank, "cmd": onlyBlank,
		})
	}) {
		return
	}
	device = r.resolve(device)
	if _, err := strconv.Atoi(partition); err == nil {
		device = partitionOf(device, partition)
	} else if !strings.EqualFold(partition, "none") && len(r.of(device)) == 0 {
		device = firstFree(device, free)
	}
	setup := free[device]
	setup.Device, setup.Label, setup.Options = device, label, options
	delete(free, device)

	users := r.of(device)
	if label != "" {
		users = append(users, r.of(Device(v.WithText("LABEL="+label)))...)
	}
	switch limit := cmp.Or(maxLabel[kind], 16); {
	case len(users) == 0:
		v.Warnf("is ignored; kiln formats only a device that mounts names, by its path or as LABEL=")
	case formatters[kind] == "" || !strings.HasPrefix(device, "/dev/") || namesFileSystem(device):
		v.Warnf("is ignored, so k3s waits until the file system is there; kiln makes ext4, xfs or btrfs, " +
			"on a device such as /dev/sdb")
	case len(label) > limit:
		v.Errorf("has a label of more than %d bytes, which %s cannot hold", limit, kind)
	default:
		for _, m := range users {
			m.Format, m.Type, m.Setup = true, kind, setup
		}
	}
}

// of returns the mounts of a device.
func (r *Reader) of(device string) []*mount {
	return slices.DeleteFunc(slices.Collect(maps.Values(r.byPath)), func(m *mount) bool { return m.Device != device })
}

// firstFree returns the first partition that disk_setup makes on a disk and that is not taken, or else the disk.
func firstFree(disk string, free map[string]plan.Setup) string {
	for number := 1; number <= maxPartitions; number++ {
		if device := partitionOf(disk, strconv.Itoa(number)); free[device].Disk == disk && disk != "" {
			return device
		}
	}
	return disk
}

func mkfsOptions(v value.Value) []string {
	if v.IsScalar() {
		return strings.Fields(v.Text())
	}
	return value.Each(v.Items(), value.Value.Word)
}
