package rootfs

import (
	"debug/elf"
	"encoding/pem"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"kiln/boards"
	"kiln/image/input/cache"
	"kiln/image/input/debian"
	"kiln/image/root/accounts"
	"kiln/image/root/tree"
	"kiln/image/root/units"
	"kiln/internal/layout"
)

func TestRefusals(t *testing.T) {
	unit := func(name string) tree.Entry { return text(units.VendorDir+"/"+name, "[Install]\nWantedBy=a.target\n") }
	for want, arrange := range map[string]func(*fixture){
		"package a and package b both supply /usr/bin/x": func(f *fixture) {
			f.install("a", text("/bin/x", "a"))
			f.install("b", text("/usr/bin/x", "b"))
		},
		"package a and k3s both supply /etc/x": func(f *fixture) {
			f.install("a", text("/etc/x", "a"))
			f.Extra = []tree.Entry{tree.File("/etc/x", 0o644, tree.Text("b"), "k3s")}
		},
		"/usr/bin/x from files is built for arm64, but the board is amd64": func(f *fixture) {
			f.files(program("/usr/bin/x", elf.EM_AARCH64, "", ""))
		},
		"needs the loader /lib/ld-musl": func(f *fixture) {
			f.files(program("/x", elf.EM_X86_64, "/lib/ld-musl", ""))
		},
		"/opt/x/bin/x from files needs the library libdeep.so": func(f *fixture) {
			f.files(program("/opt/x/bin/x", elf.EM_X86_64, testLoader, "$ORIGIN/../lib", "libx.so"),
				program("/opt/x/lib/libx.so", elf.EM_X86_64, "", "", "libdeep.so"))
		},
		"no program at /sbin/init": func(f *fixture) {
			f.files(tree.Symlink("/sbin/init", "gone", ""))
		},
		"lacks CONFIG_NAMESPACES,": func(f *fixture) { f.files(kernelConfig(kernelNeeds[1:])) },
		"the kernels 6.1 and 6.2": func(f *fixture) {
			f.install("other", text(modulesDir+"/6.2/modules.order", ""))
		},
		`did you mean "snd_usb"`: func(f *fixture) {
			f.Spec.Kernel.Modules = []string{"snd_usv"}
		},
		"no module under drivers/x/": func(f *fixture) {
			f.Board.EarlyModules = []string{"drivers/x/"}
		},
		"no device tree a/b.dtb": func(f *fixture) { f.Board.DeviceTrees = []string{"a/b.dtb"} },
		"firmware none, which": func(f *fixture) {
			f.Board.Firmware = []boards.Firmware{{Package: "base", Files: []string{"none"}}}
		},
		"needs the file /u-boot.bin": func(f *fixture) {
			f.Board.Loaders = []boards.Loader{{Package: "u-boot", File: "/u-boot.bin"}}
		},
		"a mount would hide /run/x": func(f *fixture) { f.files(text("/run/x", "")) },
		"the image needs a folder":  func(f *fixture) { f.files(text("/etc/skel", "")) },
		"cannot use files":          func(f *fixture) { f.Spec.Files = "/no/such/folder" },
		"holds no PEM certificate": func(f *fixture) {
			f.files(text(localCertificates+"/der.crt", "\x30\x82"))
		},
		"cannot persist /etc/mtab": func(f *fixture) { f.Spec.Persist = []string{"/etc/mtab"} },
		"a.conf:2: the groups adm and b would both have id 4": func(f *fixture) {
			f.files(text("/usr/lib/sysusers.d/za.conf", "\ng b 4\n"))
		},
		`did you mean "iscsid.socket"`: func(f *fixture) {
			f.install("a", unit("iscsid.socket"))
			f.Spec.Services = []string{"iscsi.socket"}
		},
		"name an instance": func(f *fixture) {
			f.install("a", unit("wg@.service"))
			f.Spec.Services = []string{"wg@"}
		},
		"it is masked": func(f *fixture) {
			f.install("a", unit("a.service"))
			f.files(tree.Symlink(units.AdminDir+"/a.service", "/dev/null", ""))
			f.Spec.Services = []string{"a"}
		},
	} {
		f := newFixture(t)
		arrange(f)
		if _, err := Assemble(t.Context(), f.Input); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestUserFilesHaveTheLastWordAndNoUmask(t *testing.T) {
	f := newFixture(t)
	f.Extra = []tree.Entry{text("/etc/motd", "kiln")}
	f.files(
		tree.File("/etc/motd", 0o600, tree.Text("mine"), ""), tree.File("/bin/tool", 0o700, tree.Text("#!/bin/sh"), ""),
		tree.File("/etc/shadow", 0o666, tree.Text("own"), ""), tree.Symlink("/etc/link", "/etc/hostname", ""),
		text("/root/note", ""), text(accounts.LoginHome+"/.profile", "own"), text("/.git/HEAD", ""),
		text("/etc/empty/.gitkeep", ""))
	root := f.assemble().Root
	wantText(t, root, "/etc/motd", "mine")
	wantText(t, root, "/etc/shadow", "own")
	wantText(t, root, layout.FactoryDir+accounts.LoginHome+"/.profile", "own")
	wantMode(t, root, "/etc/motd", 0o644, 0, 0)
	wantMode(t, root, "/usr/bin/tool", 0o755, 0, 0)
	wantMode(t, root, "/etc/shadow", 0o640, 0, 42)
	wantMode(t, root, "/bin", fs.ModeSymlink|0o777, 0, 0)
	wantMode(t, root, "/etc/link", fs.ModeSymlink|0o777, 0, 0)
	wantMode(t, root, layout.FactoryDir+"/root", fs.ModeDir|0o700, 0, 0)
	wantMode(t, root, layout.FactoryDir+accounts.LoginHome+"/.profile", 0o644, 1000, 1000)
	wantPresence(t, root, map[string]bool{"/.git": false, "/etc/empty": true, "/etc/empty/.gitkeep": false})
}

func TestStateIsMovedToTheFactory(t *testing.T) {
	f := newFixture(t)
	f.install("a", text("/var/lib/a/db", "db"), text("/etc/iscsi/iscsid.conf", "conf"), text("/etc/one.conf", "one"))
	f.Spec.Persist = []string{"/etc/one.conf", "/etc/new", "/etc/iscsi/nodes"}
	r := f.assemble()
	want := strings.Fields("/etc/cni /etc/iscsi /etc/new /etc/one.conf /etc/rancher/k3s /etc/rancher/node")
	if !slices.Equal(r.Persist, want) {
		t.Errorf("persists %q, want %q", r.Persist, want)
	}
	for _, name := range slices.Concat(layout.StateDirs, r.Persist) {
		if e, ok := r.Root.Lstat(name); !ok || e.Content.Size > 0 || len(r.Root.Under(name)) > 0 {
			t.Errorf("%s is not an empty mount point", name)
		}
	}
	wantText(t, r.Root, layout.FactoryDir+"/var/lib/a/db", "db")
	wantText(t, r.Root, layout.FactoryDir+"/etc/one.conf", "one")
	wantText(t, r.Root, layout.FactoryDir+"/etc/iscsi/iscsid.conf", "conf")
}

func TestPruningSparesLicencesAndNamedPackages(t *testing.T) {
	for _, named := range [][]string{nil, {"libc-bin/backports"}} {
		f := newFixture(t)
		f.Spec.Packages = named
		f.install("libc-bin", text("/usr/sbin/ldconfig", ""), text("/usr/share/man/man8/a.gz", ""),
			text("/usr/share/manual", ""),
			text("/usr/share/doc/libc-bin/copyright", ""), text("/usr/share/doc/libc-bin/NEWS", ""))
		wantPresence(t, f.assemble().Root, map[string]bool{
			"/usr/sbin/ldconfig": named != nil, "/usr/share/man": false, "/usr/share/manual": true,
			"/usr/share/doc/libc-bin/copyright": true, "/usr/share/doc/libc-bin/NEWS": false, "/usr/lib/systemd/boot": false,
		})
	}
}

func TestAccountsAgreeWithSysusers(t *testing.T) {
	f := newFixture(t)
	f.files(text("/etc/sysusers.d/own.conf",
		"# mine\r\nu app 900:adm \"The App\" /var/lib/app /bin/sh\r\ng ops 901\r\nm app ops\r\nu solo 902 - /\r\n"))
	ours := f.assemble().Root
	dir := extract(t, ours, "/usr/lib/sysusers.d")
	write(t, dir, ours.Under("/etc/sysusers.d"))
	run(t, "unshare", "--map-root-user", "systemd-sysusers", "--root", dir)
	for _, name := range []string{"/etc/passwd", "/etc/group"} {
		theirs, err := os.ReadFile(filepath.Join(dir, name))
		must(t, err)
		for line := range strings.Lines(string(theirs)) {
			wantText(t, ours, name, strings.TrimSpace(line))
		}
	}
	wantText(t, ours, "/etc/passwd", "rancher:x:1000:1000::/home/rancher:/bin/bash\n")
	wantText(t, ours, "/etc/group", "sudo:x:27:rancher\n")
	wantText(t, ours, "/etc/shadow", "root:*:")
}

func TestIDsDoNotDependOnOtherPackages(t *testing.T) {
	for _, others := range []string{"", "u aaa\nu bbb\n"} {
		f := newFixture(t)
		f.install("nfs-common", tree.Dir("/var/lib/nfs/sm", 0o755, ""))
		f.install("a", text("/usr/lib/sysusers.d/a.conf", others+"u! daemonic -\n"), text("/etc/owned", ""))
		f.Packages[len(f.Packages)-1].Owners = map[string]debian.Owner{"/etc/owned": {User: "daemonic", Group: "adm"}}
		root := f.assemble().Root
		wantMode(t, root, layout.FactoryDir+"/var/lib/nfs/sm", fs.ModeDir|0o755, 115, 65534)
		wantMode(t, root, "/etc/owned", 0o644, 247, 4)
	}
}

func TestEnablingAgreesWithSystemctl(t *testing.T) {
	f := newFixture(t)
	packaged := []tree.Entry{
		text("/lib/systemd/system/a.service", "[Unit]\nWantedBy=no.target\n[Install]\nWantedBy = x.target \\\n y.target\n"+
			"#Alias=no.service\nAlias=b.service\nAlso=a.socket\n"),
		text("/lib/systemd/system/a.socket", "[Install]\nRequiredBy=sockets.target\nAlso=a.service\n"),
		text("/lib/systemd/system/t@.service", "[Install]\nWantedBy=%p-%i.target\nDefaultInstance=one\n"),
		text("/lib/systemd/system/static.service", "[Service]\n"),
	}
	own := []tree.Entry{
		text(units.AdminDir+"/own.timer", "[Install]\r\nWantedBy=old.target\r\n"),
		text(units.AdminDir+"/own.timer.d/x.conf", "[Install]\nWantedBy=\nWantedBy=timers.target\n"),
	}
	f.install("a", packaged...)
	f.files(own...)
	f.Spec.Services = []string{"a", "t@.service", "t@two", "own.timer", "static.service"}
	r := f.assemble()
	dir := t.TempDir()
	write(t, dir, append(packaged, own...))
	run(t, "systemctl", append([]string{"--root", dir, "enable"}, f.Spec.Services...)...)
	var got []string
	for _, e := range r.Root.Under(units.AdminDir) {
		if e.IsLink() && !slices.Contains(baseUnits, filepath.Base(e.Path)) {
			got = append(got, strings.TrimPrefix(e.Path, units.AdminDir+"/")+">"+filepath.Base(e.Link))
		}
	}
	var want []string
	for line := range strings.Lines(run(t, "find", dir+units.AdminDir, "-type", "l", "-printf", `%P %l\n`)) {
		name, target, _ := strings.Cut(strings.TrimSpace(line), " ")
		want = append(want, name+">"+filepath.Base(target))
	}
	if diff := cmp.Diff(sortedSet(want), sortedSet(got)); diff != "" || len(got) != 7 {
		t.Errorf("%q (-systemctl +kiln):\n%s", got, diff)
	}
	if len(r.Warnings) != 1 || !strings.Contains(r.Warnings[0], "static.service") {
		t.Errorf("warnings: %q", r.Warnings)
	}
}

func TestModules(t *testing.T) {
	f := newFixture(t)
	var err error
	f.Cache, err = cache.Open(t.TempDir())
	must(t, err)
	f.Board.OmitModules = []string{"sound/"}
	f.Spec.Kernel.Modules = []string{"snd-usb index=2", "ext4", "ahci speed=1"}
	f.files(module("extra/own", "depends=scsi"))
	for range 2 { // the second time from the cache
		r := f.assemble()
		wantText(t, r.Initramfs, "/lib/modules/6.1/modules.dep", "kernel/drivers/ata/ahci.ko: kernel/drivers/scsi.ko\n")
		wantPresence(t, r.Initramfs, map[string]bool{
			"/lib/modules/6.1/kernel/drivers/scsi.ko": true, "/lib/modules/6.1/kernel/sound": false,
		})
		wantPresence(t, r.Root, map[string]bool{
			testModules + "/kernel/sound/snd.ko": true, testModules + "/kernel/sound/beep.ko": false,
			"/boot/vmlinuz-6.1": false,
		})
		wantText(t, r.Root, testModules+"/modules.dep", "extra/own.ko: kernel/drivers/scsi.ko\n")
		wantText(t, r.Root, "/usr/lib/modules-load.d/kiln-spec.conf", "snd-usb\next4\n")
		wantText(t, r.Root, "/usr/lib/modprobe.d/kiln-spec.conf", "options snd-usb index=2\n")
		if len(r.Warnings) != 1 || !strings.Contains(r.Warnings[0], "put ahci.speed=1 in kernel.args") {
			t.Errorf("warnings: %q", r.Warnings)
		}
	}
}

func TestBoardsTakeOnlyChosenFiles(t *testing.T) {
	f := newFixture(t)
	f.install("fw", text(firmwareDir+"/cy/chip.bin", "code"), tree.Symlink(firmwareDir+"/br/mid", "../cy/chip.bin", ""),
		tree.Symlink(firmwareDir+"/br/chip.bin", "mid", ""),
		text(firmwareDir+"/amd-ucode/a.bin", "A"), text(firmwareDir+"/amd-ucode/a.bin.asc", "signature"),
		text(firmwareDir+"/amd-ucode/b.bin", "B"),
		text("/usr/lib/start.elf", "start"), text("/usr/share/doc/fw/copyright", ""))
	f.install("trees", text("/usr/lib/linux-image-6.1/v/a.dtb", "a"), text("/usr/lib/linux-image-6.1/v/b.dtb", "b"))
	f.Board.Firmware = []boards.Firmware{{Package: "fw", Files: []string{"br/chip.*"}}}
	f.Board.Microcode, f.Board.DeviceTrees = []string{"fw"}, []string{"v/a.dtb"}
	f.Board.BootFiles = []boards.BootFile{{Path: "start.elf", Package: "fw", File: "/usr/lib/start.elf"}}
	r := f.assemble()
	wantText(t, r.Root, firmwareDir+"/br/chip.bin", "code")
	wantText(t, r.Initramfs, "/kernel/x86/microcode/AuthenticAMD.bin", "AB")
	wantPresence(t, r.BootFiles, map[string]bool{"/start.elf": true, "/dtb/v/a.dtb": true, "/dtb/v/b.dtb": false})
	wantPresence(t, r.Root, map[string]bool{
		"/usr/lib/start.elf": false, firmwareDir + "/amd-ucode": false, "/usr/lib/linux-image-6.1": false,
		"/usr/share/doc/fw/copyright": true,
	})
}

func TestBundleTakesLocalCertificatesButNoKeys(t *testing.T) {
	block := func(kind, content string) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: []byte(content)}))
	}
	f := newFixture(t)
	f.install("ca-certificates", text(debianCertificates+"/mozilla/a.crt", block("CERTIFICATE", "a")))
	f.files(text(localCertificates+"/own.pem",
		"\ufeff"+strings.ReplaceAll(block("CERTIFICATE", "b")+block("PRIVATE KEY", "c"), "\n", "\r\n")))
	if got := read(t, f.assemble().Root, certificateBundle); got != block("CERTIFICATE", "a")+block("CERTIFICATE", "b") {
		t.Error(got)
	}
}

func TestReleaseNamesTheImageAsText(t *testing.T) {
	f := newFixture(t)
	f.Spec.Name = "a\"$HOME`b`"
	root := extract(t, f.assemble().Root, "/usr/lib")
	got := run(t, "sh", "-c", `. "$0"; echo "$ID|$IMAGE_VERSION|$PRETTY_NAME"`, root+"/usr/lib/os-release")
	if want := "debian|1.2.3|" + f.Spec.Name + " 1.2.3 (kiln, Debian GNU/Linux 13)\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
