package rootfs

import (
	"bufio"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"kiln/image/root/tree"
)

// kernelNeeds are the options that k3s's check-config asks for, with cgroup v2 and nftables, and those
// that its default snapshotter, network and policy use.
var kernelNeeds = strings.Fields(`
	NAMESPACES NET_NS PID_NS IPC_NS UTS_NS SECCOMP KEYS POSIX_MQUEUE BPF_SYSCALL
	CGROUPS CGROUP_PIDS CGROUP_SCHED CGROUP_BPF CPUSETS MEMCG CFS_BANDWIDTH
	OVERLAY_FS VETH BRIDGE BRIDGE_NETFILTER VXLAN IP_SET NF_CONNTRACK NF_CT_NETLINK NF_NAT NF_TABLES NFT_COMPAT
	NETFILTER_XT_MATCH_ADDRTYPE NETFILTER_XT_MATCH_CONNTRACK NETFILTER_XT_MATCH_COMMENT
	NETFILTER_XT_MATCH_MULTIPORT NETFILTER_XT_MATCH_STATISTIC NETFILTER_XT_TARGET_MASQUERADE IP_NF_TARGET_REJECT`)

func (a *assembly) checkKernel() error {
	config, err := a.Root.ReadFile("/boot/config-" + a.KernelRelease)
	if err != nil {
		return fmt.Errorf("cannot check the kernel of board %s: %w", a.Board.Name, err)
	}
	set := map[string]bool{}
	for line := range strings.Lines(string(config)) {
		if option, value, _ := strings.Cut(strings.TrimSpace(line), "="); value == "y" || value == "m" {
			set[strings.TrimPrefix(option, "CONFIG_")] = true
		}
	}
	missing := slices.DeleteFunc(slices.Clone(kernelNeeds), func(option string) bool { return set[option] })
	if len(missing) > 0 {
		return fmt.Errorf("kernel %s of board %s lacks CONFIG_%s, which k3s needs; choose another kernel",
			a.KernelRelease, a.Board.Name, strings.Join(missing, ", CONFIG_"))
	}
	return nil
}

var (
	machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}
	triplets = map[string]string{"amd64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu"}
)

// notPrograms are folders whose ELF files may be for other processors.
var notPrograms = []string{firmwareDir, modulesDir, "/usr/share"}

// object is what the loader reads of a program or library.
type object struct {
	machine     elf.Machine
	interpreter string
	needed      []string
	runPath     []string
}

// linker finds libraries as ld.so would with no cache.
type linker struct {
	root    *tree.Tree
	arch    string
	objects map[string]*object // nil for a file that is not ELF
}

// checkPrograms refuses a root with a program that could not start.
func (a *assembly) checkPrograms() error {
	if e, ok := a.Root.Stat("/sbin/init"); !ok || !e.Mode.IsRegular() || e.Mode&0o100 == 0 {
		return errors.New("the image has no program at /sbin/init; check what files lays over /sbin and /usr/lib/systemd")
	}
	l := linker{root: a.Root, arch: a.Board.Arch, objects: map[string]*object{}}
	var faults []error
	for _, e := range a.Root.Under("/") {
		if !e.Mode.IsRegular() || e.Mode&0o111 == 0 && !strings.Contains(path.Base(e.Path), ".so") || covers(notPrograms, e.Path) {
			continue
		}
		if err := l.check(e); err != nil {
			faults = append(faults, fmt.Errorf("%s from %s %w", e.Path, e.Origin, err))
		}
	}
	const mostShown = 10
	if len(faults) > mostShown {
		faults = append(faults[:mostShown], fmt.Errorf("%d more programs cannot start", len(faults)-mostShown))
	}
	return errors.Join(faults...)
}

func (l *linker) check(e tree.Entry) error {
	o, err := l.load(e)
	switch {
	case err != nil:
		return fmt.Errorf("cannot be read: %w", err)
	case o == nil || o.machine == elf.EM_BPF:
		return nil
	case o.machine != machines[l.arch]:
		return fmt.Errorf("is built for %s, but the board is %s; supply a build for %[2]s", archName(o.machine), l.arch)
	case o.interpreter == "": // static, or a library, whose needs depend on who loads it
		return nil
	}
	if _, ok := l.root.Stat(o.interpreter); !ok {
		return fmt.Errorf("needs the loader %s; add its package to packages, or link the program statically", o.interpreter)
	}
	seen := map[string]bool{}
	for queue := []*object{o}; len(queue) > 0; queue = queue[1:] {
		for _, name := range queue[0].needed {
			if seen[name] {
				continue
			}
			seen[name] = true
			library := l.find(name, slices.Concat(queue[0].runPath, o.runPath))
			if library == nil {
				return fmt.Errorf("needs the library %s; add its package to packages, or put it in /usr/lib with files", name)
			}
			queue = append(queue, library)
		}
	}
	return nil
}

func (l *linker) find(name string, runPath []string) *object {
	if path.IsAbs(name) {
		runPath = []string{"/"}
	}
	for _, dir := range append(runPath, "/usr/lib/"+triplets[l.arch], "/usr/lib") {
		if e, ok := l.root.Stat(path.Join(dir, name)); ok {
			if o, _ := l.load(e); o != nil { // an unreadable library is reported in its turn
				return o
			}
		}
	}
	return nil
}

func (l *linker) load(e tree.Entry) (*object, error) {
	if o, ok := l.objects[e.Path]; ok {
		return o, nil
	}
	o, err := readObject(e)
	if err == nil {
		l.objects[e.Path] = o
	}
	return o, err
}

func readObject(e tree.Entry) (*object, error) {
	r, err := e.Content.Open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	magic := make([]byte, min(int64(len(elf.ELFMAG)), e.Content.Size))
	if _, err := io.ReadFull(r, magic); err != nil || string(magic) != elf.ELFMAG {
		return nil, err
	}
	f, err := elf.NewFile(r)
	if err != nil {
		return nil, err
	}
	o := &object{machine: f.Machine}
	for _, segment := range f.Progs {
		if segment.Type == elf.PT_INTERP {
			name, err := bufio.NewReader(segment.Open()).ReadString(0)
			if err != nil {
				return nil, err
			}
			o.interpreter = strings.TrimSuffix(name, "\x00")
		}
	}
	origin := strings.NewReplacer("$ORIGIN", path.Dir(e.Path), "${ORIGIN}", path.Dir(e.Path))
	for _, tag := range []elf.DynTag{elf.DT_RUNPATH, elf.DT_RPATH} {
		lists, err := f.DynString(tag)
		if err != nil {
			return nil, err
		}
		for _, list := range lists {
			o.runPath = append(o.runPath, strings.Split(origin.Replace(list), ":")...)
		}
	}
	o.needed, err = f.ImportedLibraries()
	return o, err
}

func archName(machine elf.Machine) string {
	for name, m := range machines {
		if m == machine {
			return name
		}
	}
	return strings.ToLower(strings.TrimPrefix(machine.String(), "EM_"))
}
