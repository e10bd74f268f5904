package rootfs

import (
	"embed"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"kiln/image/root/tree"
	"kiln/internal/layout"
)

// defaults holds the files that no package has a pattern for.
//
//go:embed defaults
var defaults embed.FS

// templates are the files that scripts copy into place, each with its pattern.
var templates = [][2]string{
	{"/etc/profile", "/usr/share/base-files/profile"},
	{"/root/.profile", "/usr/share/base-files/dot.profile"},
	{"/root/.bashrc", "/usr/share/base-files/dot.bashrc"},
	{"/etc/nfs.conf", "/usr/share/nfs-common/conffiles/nfs.conf"},
	{"/etc/idmapd.conf", "/usr/share/nfs-common/conffiles/idmapd.conf"},
	{"/etc/chrony/chrony.conf", "/usr/share/chrony/chrony.conf"},
}

// alternatives are the links that update-alternatives would make, each with its targets, best first.
var alternatives = [][]string{
	{"/usr/bin/awk", "gawk", "mawk"},
	{"/usr/bin/editor", "nano", "vim.basic", "vim.tiny"},
	{"/usr/bin/nc", "nc.openbsd", "nc.traditional", "ncat"},
	{"/usr/bin/pager", "less", "more"},
	{"/usr/bin/traceroute", "traceroute.db"},
	{"/usr/bin/vi", "vim.basic", "vim.tiny", "nvim"},
	{"/usr/bin/vim", "vim.basic", "nvim"},
	{"/usr/bin/which", "which.debianutils"},
	{"/usr/lib/firmware/regulatory.db", "regulatory.db-debian"},
	{"/usr/lib/firmware/regulatory.db.p7s", "regulatory.db.p7s-debian"},
}

func (a *assembly) addDefaults() error {
	entries, err := defaultFiles()
	if err != nil {
		return err
	}
	for _, t := range templates {
		if e, ok := a.Root.Stat(t[1]); ok {
			entries = append(entries, tree.File(t[0], 0o644, e.Content, e.Origin))
		}
	}
	entries = append(entries, a.alternativeLinks()...)
	entries = append(entries,
		tree.File("/etc/machine-id", 0o444, tree.Text(""), tree.Own),
		tree.OwnFile("/etc/environment", ""), tree.OwnFile("/etc/fstab", ""), tree.OwnFile("/etc/subuid", ""),
		tree.OwnFile("/etc/subgid", ""),
		tree.Symlink("/etc/default/locale", "../locale.conf", tree.Own),
		tree.Symlink("/etc/localtime", "../usr/share/zoneinfo/Etc/UTC", tree.Own),
		tree.Symlink("/etc/mtab", "../proc/self/mounts", tree.Own),
		tree.Symlink("/etc/resolv.conf", "../run/systemd/resolve/stub-resolv.conf", tree.Own))
	folders := []string{"/usr/local/bin", "/usr/local/sbin", layout.StateMount, layout.BootMount, layout.ConfigMount}
	for _, dir := range folders {
		entries = append(entries, tree.Dir(dir, 0o755, tree.Own))
	}
	for _, e := range entries {
		if _, taken := a.Root.Lstat(e.Path); !taken {
			if err := a.Root.Add(e); err != nil {
				return err
			}
		}
	}
	a.dropIdleWork()
	return a.nameRelease()
}

func defaultFiles() ([]tree.Entry, error) {
	var entries []tree.Entry
	err := fs.WalkDir(defaults, ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := defaults.ReadFile(name)
		entries = append(entries, tree.OwnFile(strings.TrimPrefix(name, "defaults"), string(data)))
		return err
	})
	return entries, err
}

func (a *assembly) alternativeLinks() []tree.Entry {
	var links []tree.Entry
	link := func(name string, targets ...string) {
		for _, target := range targets {
			if a.has(path.Join(path.Dir(name), target)) {
				links = append(links, tree.Symlink(name, target, tree.Own))
				return
			}
		}
	}
	for _, choice := range alternatives {
		link(choice[0], choice[1:]...)
	}
	for _, tool := range []string{"iptables", "ip6tables", "arptables", "ebtables"} {
		for _, verb := range []string{"", "-save", "-restore"} {
			link("/usr/sbin/"+tool+verb, tool+"-nft"+verb)
		}
	}
	return links
}

// nameRelease adds the image to os-release. The ID stays Debian's: storage drivers choose their tools by it.
func (a *assembly) nameRelease() error {
	const file = "/usr/lib/os-release"
	data, err := a.Root.ReadFile(file)
	if err != nil {
		return fmt.Errorf("the packages are not a Debian system: %w", err)
	}
	var b strings.Builder
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`", "\n", " ").Replace
	name, version := quote(a.Spec.Name), quote(a.Spec.Version)
	for line := range strings.Lines(string(data)) {
		if base, ok := strings.CutPrefix(line, "PRETTY_NAME="); ok {
			base, _, _ = strings.Cut(strings.Trim(base, "\"\n"), " (")
			line = fmt.Sprintf("PRETTY_NAME=\"%s %s (kiln, %s)\"\n", name, version, base)
		}
		b.WriteString(line)
	}
	fmt.Fprintf(&b, "VARIANT_ID=kiln\nIMAGE_ID=\"%s\"\nIMAGE_VERSION=\"%s\"\n", name, version)
	return a.Root.Put(tree.OwnFile(file, b.String()))
}
