// Package mounts reads the keys that mount file systems, and that partition and format disks for them.
package mounts

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"kiln/internal/layout"
	"kiln/overlay/config/draft"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/unitfile"
	"kiln/overlay/config/value"
)

// Reader holds the mounts by path, and cloud-init's keys that prepare their disks.
type Reader struct {
	*draft.Draft
	byPath map[string]*mount
	setups draft.List[value.Value]
	// tables and aliases are the entries of disk_setup and device_aliases.
	tables, aliases map[string]*value.Value
}

// Keys are those of a cloud-config's top level.
func (r *Reader) Keys() value.Keys {
	return value.Keys{
		"mounts":         r.Vital(value.EachItem(r.readMount)),
		"fs_setup":       draft.Into(r.Draft, &r.setups, value.Value.Items),
		"disk_setup":     r.Vital(intoEntries(&r.tables)),
		"device_aliases": r.Vital(intoEntries(&r.aliases)),
	}
}

type mount struct {
	plan.Mount
	options string
}

var (
	typeForm  = regexp.MustCompile(`^[a-z][\w.]*$`)
	shortDisk = regexp.MustCompile(`^((sd|vd|xvd|hd)[a-z]+\d*|(nvme\d+n|mmcblk|md|sr)\d+(p\d+)?)(\.\d+)?$`)
	// reserved are the node's own mount points, which no other may hide.
	reserved = []string{
		"/var", "/etc", "/usr", "/bin", "/sbin", "/lib", "/run", "/dev", "/proc", "/sys", "/boot", "/var/lib",
		layout.StateMount, layout.BootMount, layout.ConfigMount, layout.StateDir,
	}
	// formatters names the package that makes each file system.
	formatters = map[string]string{
		"ext2": "e2fsprogs", "ext3": "e2fsprogs", "ext4": "e2fsprogs", "xfs": "xfsprogs", "btrfs": "btrfs-progs",
	}
	helpers = map[string]string{"nfs": "nfs-common", "nfs4": "nfs-common", "cifs": "cifs-utils"}
)

func (r *Reader) readMount(item value.Value) {
	m := &mount{Mount: plan.Mount{At: item.At}}
	switch {
	case !item.Clean(func() { m.read(item) }):
	case m.Type == "swap" || m.Device == "swap":
		if m.Path != "" || m.Type == "swap" {
			item.Warnf("is ignored; nodes run without swap")
		}
	case m.Path == "" && item.IsList():
		// cloud-init's way to take back an earlier entry.
		maps.DeleteFunc(r.byPath, func(_ string, old *mount) bool { return old.Device == m.Device })
	case m.check(item):
		*draft.Entry(&r.byPath, m.Path) = *m
	}
}

// read takes a map, cloud-init's list of fstab fields, or a line of fstab.
func (m *mount) read(v value.Value) {
	device, where, kind := value.Into(&m.Device, Device), value.Into(&m.Path, mountPath), value.Into(&m.Type, mountType)
	options := value.Into(&m.options, mountOptions)
	if v.IsMap() {
		v.Read(value.Keys{
			"device": device, "path": where, "type": kind, "options": options,
			"format": value.Into(&m.Format, value.Value.Bool),
		})
		return
	}
	fields := v.AllItems()
	if v.IsScalar() {
		fields = v.Split(" \t\n")
	}
	for i, read := range []func(value.Value){device, where, kind} {
		if i < len(fields) {
			read(fields[i])
		}
	}
	// In a [list], the commas of unquoted options split them up. Only dump and pass are numbers.
	var words []string
	for _, field := range fields[min(3, len(fields)):] {
		if word := mountOptions(field); strings.Trim(word, "0123456789") != "" {
			words = append(words, word)
		}
	}
	m.options = strings.Join(words, ",")
}

// Device reads a device as fstab names it, or by its name under /dev.
func Device(v value.Value) string {
	device := v.Word()
	if !unitfile.IsLine(device) {
		v.Errorf("must be one line")
	}
	if shortDisk.MatchString(device) {
		return "/dev/" + device
	}
	tag, name, ok := strings.Cut(device, "=")
	if ok && slices.Contains([]string{"LABEL", "UUID", "PARTLABEL", "PARTUUID"}, strings.ToUpper(tag)) {
		return "/dev/disk/by-" + strings.ToLower(tag) + "/" + udevEscaper.Replace(strings.Trim(name, `"`))
	}
	return device
}

var udevEscaper = strings.NewReplacer(" ", `\x20`, "/", `\x2f`, `\`, `\x5c`, `"`, `\x22`, "'", `\x27`, "$", `\x24`,
	"%", `\x25`, "(", `\x28`, ")", `\x29`, ",", `\x2c`)

func mountPath(v value.Value) string {
	if word := v.Word(); word == "none" || word == "swap" {
		return ""
	}
	return draft.AbsolutePath(v)
}

func mountType(v value.Value) string {
	return strings.TrimPrefix(v.Match(typeForm, "a file system type such as ext4"), "auto")
}

func mountOptions(v value.Value) string {
	options := strings.Join(value.Each(v.Items(), value.Value.Word), ",")
	if !unitfile.IsLine(options) {
		v.Errorf("must be one line")
	}
	return options
}

func (m *mount) check(v value.Value) bool {
	if m.Format {
		m.Type = cmp.Or(m.Type, "ext4")
	}
	m.Unit = unit.UnitNamePathEscape(m.Path) + ".mount"
	switch {
	case m.Device == "" || m.Path == "":
		v.Errorf("needs a device and a path, as in `{device: /dev/sdb, path: /mnt/data}`")
	case slices.Contains(reserved, m.Path):
		v.Errorf("would hide %s, which the node needs; "+
			"mount the disk on a folder such as /mnt/data or /var/lib/rancher", m.Path)
	case len(m.Unit) > 255:
		v.Errorf("has a path that is too long for systemd")
	case m.Format && (formatters[m.Type] == "" || !strings.HasPrefix(m.Device, "/dev/")):
		v.Errorf("can format only a device under /dev, as ext4, xfs or btrfs")
	case m.Format && namesFileSystem(m.Device):
		v.Errorf("cannot find a blank disk by a label or UUID; name it by its path under /dev/disk/by-id")
	default:
		return true
	}
	return false
}

// Finish gives the plan its mounts and their units.
func (r *Reader) Finish() {
	for _, name := range slices.Sorted(maps.Keys(r.byPath)) {
		m := r.byPath[name]
		if m.Device = r.resolve(m.Device); strings.HasPrefix(m.Device, "ephemeral") {
			r.Warnf(m.At, "%s is not mounted, as kiln does not know a cloud's names for disks; "+
				"write the device's path", name)
			delete(r.byPath, name)
		}
	}
	r.finishDisks()
	for _, name := range slices.Sorted(maps.Keys(r.byPath)) {
		m := r.byPath[name]
		if !r.Writable(name) {
			r.Warnf(m.At, "%s is on the read-only root, "+
				"so it can be mounted on only if files: in kiln.yaml makes that folder; or use /mnt%s", name, name)
		}
		if m.Format {
			r.NeedPackage(formatters[m.Type], m.At, "formatting as "+m.Type)
		} else if helper := helpers[m.Type]; helper != "" {
			r.NeedPackage(helper, m.At, "mounting "+m.Type)
		}
		r.Plan.Mounts = append(r.Plan.Mounts, m.Mount)
		r.movePassword(m)
		r.Generate(draft.UnitDir+m.Unit, m.unitFile(), m.At).Hide(mayHoldLogin(m.Device, m.options))
	}
}

func (m *mount) unitFile() []byte {
	// systemd acts on these in fstab alone, or they would let k3s start without the mount.
	options := slices.DeleteFunc(strings.Split(m.options, ","), func(option string) bool {
		return option == "nofail" || option == "nobootwait" || option == "noauto" || option == "x-systemd.automount"
	})
	return new(unitfile.File).
		Section("Unit", unitfile.Options{"Before": "kiln-pods.service"}).
		Section("Mount", unitfile.Options{
			"What": unitfile.Literal(m.Device), "Where": unitfile.Literal(m.Path), "Type": m.Type,
			"Options": unitfile.Literal(strings.Join(options, ",")),
		}).Bytes()
}
