package config

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"kiln/internal/layout"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/unitfile"
	"kiln/overlay/config/value"
)

const unitDir = "/etc/systemd/system/"

// mounts holds the mounts by path, and cloud-init's keys that prepare their disks.
type mounts struct {
	byPath map[string]*mount
	setups list[value.Value]
	disks  disks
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

func (t *translator) readMounts(v value.Value) {
	for _, item := range v.Items() {
		m := &mount{Mount: plan.Mount{At: item.At}}
		if !item.Clean(func() { m.read(item) }) {
			continue
		}
		switch {
		case m.Type == "swap" || m.Device == "swap":
			if m.Path != "" || m.Type == "swap" {
				item.Warnf("is ignored; nodes run without swap")
			}
		case m.Path == "" && item.IsList():
			// cloud-init's way to take back an earlier entry.
			maps.DeleteFunc(t.mounts.byPath, func(_ string, old *mount) bool { return old.Device == m.Device })
		case m.check(item):
			*entry(&t.mounts.byPath, m.Path) = *m
		}
	}
}

// read takes a map, cloud-init's list of fstab fields, or a line of fstab.
func (m *mount) read(v value.Value) {
	device, where, kind := value.Into(&m.Device, mountDevice), value.Into(&m.Path, mountPath), value.Into(&m.Type, mountType)
	options := value.Into(&m.options, mountOptions)
	if v.IsMap() {
		v.Read(value.Keys{"device": device, "path": where, "type": kind, "options": options, "format": value.Into(&m.Format, value.Value.Bool)})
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

func mountDevice(v value.Value) string {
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

var udevEscaper = strings.NewReplacer(" ", `\x20`, "/", `\x2f`, `\`, `\x5c`, `"`, `\x22`, "'", `\x27`, "$", `\x24`, "%", `\x25`, "(", `\x28`, ")", `\x29`, ",", `\x2c`)

func mountPath(v value.Value) string {
	if word := v.Word(); word == "none" || word == "swap" {
		return ""
	}
	return absolutePath(v)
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
		v.Errorf("would hide %s, which the node needs; mount the disk on a folder such as /mnt/data or /var/lib/rancher", m.Path)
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

func (t *translator) finishMounts() {
	for _, name := range slices.Sorted(maps.Keys(t.mounts.byPath)) {
		m := t.mounts.byPath[name]
		if m.Device = t.mounts.disks.resolve(m.Device); strings.HasPrefix(m.Device, "ephemeral") {
			t.report.Warnf(m.At, "%s is not mounted, as kiln does not know a cloud's names for disks; "+
				"write the device's path", name)
			delete(t.mounts.byPath, name)
		}
	}
	t.finishDisks()
	for _, name := range slices.Sorted(maps.Keys(t.mounts.byPath)) {
		m := t.mounts.byPath[name]
		if !t.writable(name) {
			t.report.Warnf(m.At, "%s is on the read-only root, so it can be mounted on only if files: in kiln.yaml makes that folder; or use /mnt%s", name, name)
		}
		if m.Format {
			t.needPackage(formatters[m.Type], m.At, "formatting as "+m.Type)
		} else if helper := helpers[m.Type]; helper != "" {
			t.needPackage(helper, m.At, "mounting "+m.Type)
		}
		t.plan.Mounts = append(t.plan.Mounts, m.Mount)
		t.movePassword(m)
		t.generate(unitDir+m.Unit, m.unitFile(), m.At).hide(mayHoldLogin(m.Device, m.options))
	}
}

var (
	// In an SMB password, two commas stand for one.
	smbPassword = regexp.MustCompile(`(?i),pass(?:word)?=((?:[^,]|,,)*)|(,user(?:name)?=[^,%]*)%((?:[^,]|,,)*)`)
	mountSecret = regexp.MustCompile(`(?i)(^|,)(pass(word|wd)?2?|secret|token)=|://[^/]*:[^/]*@`)
)

// movePassword takes a password out of a mount's options, which `systemctl show` gives to any user.
func (t *translator) movePassword(m *mount) {
	if m.Type == "cifs" || m.Type == "smb3" || m.Type == "" && strings.HasPrefix(m.Device, "//") {
		var credentials []byte
		rest := smbPassword.ReplaceAllStringFunc(","+m.options, func(option string) string {
			parts := smbPassword.FindStringSubmatch(option)
			if parts[1]+parts[3] == "" {
				return option
			}
			credentials = []byte("password=" + strings.ReplaceAll(parts[1]+parts[3], ",,", ",") + "\n")
			return parts[2]
		})
		if credentials != nil {
			file := "/etc/kiln/credentials/" + m.Unit
			t.generate(file, credentials, m.At).hide(true)
			m.options = strings.TrimPrefix(rest+",credentials="+file, ",")
		}
	}
	if mountSecret.MatchString(m.options) || mountSecret.MatchString(m.Device) {
		t.report.Warnf(m.At, "systemctl shows the secret of %s to every user of the node; put it in a file, "+
			"and name that with an option such as secretfile= or credentials=", m.Path)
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
