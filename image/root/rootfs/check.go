package rootfs

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"kiln/image/root/ldd"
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

// notPrograms are folders whose ELF files may be for other processors.
var notPrograms = []string{firmwareDir, modulesDir, "/usr/share"}

// checkPrograms refuses a root with a program that could not start.
func (a *assembly) checkPrograms() error {
	if e, ok := a.Root.Stat("/sbin/init"); !ok || !e.Mode.IsRegular() || e.Mode&0o100 == 0 {
		return errors.New("the image has no program at /sbin/init; check what files lays over /sbin and /usr/lib/systemd")
	}
	loader := ldd.New(a.Root, a.Board.Arch)
	var faults []error
	for _, e := range a.Root.Under("/") {
		isCode := e.Mode&0o111 != 0 || strings.Contains(path.Base(e.Path), ".so")
		if !e.Mode.IsRegular() || !isCode || covers(notPrograms, e.Path) {
			continue
		}
		if err := loader.Check(e); err != nil {
			faults = append(faults, fmt.Errorf("%s from %s %w", e.Path, e.Origin, err))
		}
	}
	const mostShown = 10
	if len(faults) > mostShown {
		faults = append(faults[:mostShown], fmt.Errorf("%d more programs cannot start", len(faults)-mostShown))
	}
	return errors.Join(faults...)
}
