package rootfs

import (
	"debug/elf"
	"io/fs"
	"strings"
	"testing"
	"time"

	"kiln/boards"
	"kiln/image/input/debian"
	"kiln/image/root/elftest"
	"kiln/image/root/tree"
	"kiln/image/spec"
)

const (
	testLoader  = "/lib64/ld-linux-x86-64.so.2"
	testModules = modulesDir + "/6.1"
)

func program(name string, machine elf.Machine, interpreter, runPath string, libraries ...string) tree.Entry {
	return tree.File(name, 0o755, tree.Bytes(elftest.Program(machine, interpreter, runPath, libraries...)), "")
}

func module(name string, info ...string) tree.Entry {
	return text(testModules+"/"+name+".ko", string(elftest.Module(info, nil, nil)))
}

func kernelConfig(options []string) tree.Entry {
	return text("/boot/config-6.1", "CONFIG_"+strings.Join(options, "=m\nCONFIG_")+"=y\n")
}

// fixture is an Input with the least of Debian that Assemble accepts.
type fixture struct {
	Input
	t *testing.T
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, Input: Input{
		Spec:  &spec.Spec{Name: "edge", Version: "1.2.3"},
		Board: &boards.Board{Name: "test", Arch: "amd64", Kernel: "linux", EarlyModules: []string{"drivers/ata/"}},
	}}
	f.install("base",
		text("/usr/lib/os-release", "PRETTY_NAME=\"Debian GNU/Linux 13 (trixie)\"\nID=debian\n"),
		text("/usr/lib/sysusers.d/basic.conf",
			"g adm 4\ng sudo 27\ng shadow 42\ng nogroup 65534\nu root 0 - /root /bin/bash\n"),
		text("/etc/skel/.profile", "skel"), text("/etc/sudoers", ""), tree.Dir("/root", 0o700, ""),
		program("/sbin/init", elf.EM_X86_64, testLoader, "", "libc.so.6"),
		program(testLoader, elf.EM_X86_64, "", ""), program("/lib/x86_64-linux-gnu/libc.so.6", elf.EM_X86_64, "", ""))
	f.install("linux",
		text("/boot/vmlinuz-6.1", "kernel"), kernelConfig(kernelNeeds),
		text(testModules+"/modules.order", ""), text(testModules+"/modules.builtin.modinfo", ""),
		text(testModules+"/modules.builtin", strings.Join(bootModules, ".ko\n")+".ko\n"),
		module("kernel/drivers/ata/ahci", "depends=scsi"), module("kernel/drivers/scsi"),
		module("kernel/sound/snd"), module("kernel/sound/snd-usb", "depends=snd"), module("kernel/sound/beep"))
	f.install(loaderPackage,
		text("/usr/lib/systemd/boot/efi/linuxx64.efi.stub", "stub"),
		text("/usr/lib/systemd/boot/efi/systemd-bootx64.efi", "loader"))
	return f
}

func (f *fixture) install(name string, entries ...tree.Entry) {
	for i := range entries {
		entries[i].Origin = debian.Origin(name)
	}
	f.Packages = append(f.Packages, debian.Package{
		Name: name, Version: "1", Date: time.Unix(int64(len(name)), 0), Entries: entries,
	})
}

// files makes the spec's files.
func (f *fixture) files(entries ...tree.Entry) {
	dir := f.t.TempDir()
	write(f.t, dir, entries)
	f.Spec.Files = spec.Path(dir)
}

func (f *fixture) assemble() *Result {
	f.t.Helper()
	r, err := Assemble(f.t.Context(), f.Input)
	must(f.t, err)
	return r
}

func wantText(t *testing.T, in *tree.Tree, name, want string) {
	t.Helper()
	if got := read(t, in, name); !strings.Contains(got, want) {
		t.Errorf("%s holds %q, want %q in it", name, got, want)
	}
}

func wantMode(t *testing.T, in *tree.Tree, name string, mode fs.FileMode, uid, gid int) {
	t.Helper()
	if e, _ := in.Lstat(name); e.Mode != mode || e.UID != uid || e.GID != gid {
		t.Errorf("%s is %v %d:%d, want %v %d:%d", name, e.Mode, e.UID, e.GID, mode, uid, gid)
	}
}

func wantPresence(t *testing.T, in *tree.Tree, want map[string]bool) {
	t.Helper()
	for name, present := range want {
		if has(in, name) != present {
			t.Errorf("%s: present is %t", name, !present)
		}
	}
}
