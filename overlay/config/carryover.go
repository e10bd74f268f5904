package config

import (
	"bytes"
	"path"
	"regexp"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/k3s"
	"kiln/overlay/config/network"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/value"
)

var (
	connmanFile = regexp.MustCompile(`^/var/lib/connman/([^/]+\.config|(ethernet|wifi)_[^/]+/settings)$`)
	netplanFile = regexp.MustCompile(`^/etc/netplan/[^/]+\.ya?ml$`)
	localCAFile = regexp.MustCompile(`^/usr/local/share/ca-certificates/.+\.crt$`)
)

// carryOver acts on a file that was meant for a program which nodes do not have. It reports whether
// that takes the place of writing the file.
func (t *translator) carryOver(v value.Value, f file) bool {
	byLine := connmanFile.MatchString(f.Path) || f.Path == environmentFile || isServiceFile(f.Path)
	switch {
	case byLine && !v.Afford(bytes.Count(f.Content, []byte("\n"))):
		t.loseFile(v, f)
		return true
	case connmanFile.MatchString(f.Path):
		t.network.ReadConnman(f.Path, v.Embed(network.ParseKeyFile(plainText(f.Content)), f.place))
		return true
	case netplanFile.MatchString(f.Path):
		for _, document := range t.documents(v, f) {
			t.network.Read(document)
		}
		return true
	case f.Path == environmentFile:
		t.addEnvironment(t.variables(f))
		return true
	case localCAFile.MatchString(f.Path):
		t.addCertificates(v.WithText(string(f.Content)))
	case strings.HasPrefix(f.Path, k3s.ConfigFile):
		if checkBulk(f.At.File, f.Content) != nil {
			t.unreadable(tooMany(f.At))
			return true
		}
	}
	return false
}

var (
	sshOwnSetting = regexp.MustCompile(`(?im)^[ \t]*(Include|UsePAM|Subsystem[ \t]+sftp)\b`)
	sshKeysFile   = regexp.MustCompile(`(?im)^[ \t]*AuthorizedKeysFile[ \t]+`)
)

// asSSHDropin keeps a whole sshd_config, written for another system, from locking the owner out.
func (t *translator) asSSHDropin(f file) file {
	const dropin = "/etc/ssh/sshd_config.d/20-write-files.conf"
	t.report.Warnf(f.At, "%s is written as %s, so that its settings hold and sshd still finds the configured keys; write that path", f.Path, dropin)
	text := sshOwnSetting.ReplaceAllString(plainText(f.Content), "#$0")
	text = sshKeysFile.ReplaceAllString(text, "${0}/etc/ssh/authorized_keys.d/%u ")
	f.Path, f.Content = dropin, []byte(text)
	return f
}

// localUnit does what OpenRC's local service did under k3OS.
const localUnit = `[Unit]
Description=Scripts in /etc/local.d
Wants=network-online.target
After=network-online.target

[Service]
Type=exec
RemainAfterExit=yes
EnvironmentFile=-/etc/environment
ExecStart=/bin/sh -c 'for f in /etc/local.d/*.start; do [ ! -x "$$f" ] || "$$f"; done; true'
ExecStop=/bin/sh -c 'for f in /etc/local.d/*.stop; do [ ! -x "$$f" ] || "$$f"; done; true'
`

func (t *translator) carryOverLocalScripts() {
	var at diag.Pos
	for _, f := range t.files.written() {
		if path.Dir(f.Path) != "/etc/local.d" || path.Ext(f.Path) != ".start" && path.Ext(f.Path) != ".stop" {
			continue
		}
		if at = f.At; f.Mode&0o100 == 0 {
			t.report.Warnf(f.At, "%s does not run, as it is not executable; add `permissions: \"0755\"`", f.Path)
		}
	}
	if at.File != "" {
		t.generate(unitDir+"kiln-local.service", []byte(localUnit), at)
		t.plan.Units = append(t.plan.Units, "kiln-local.service")
	}
}

// writableDirs are the folders of a node that are not on the read-only root.
var writableDirs = slices.Concat(layout.StateDirs, []string{"/etc", "/run", "/tmp", "/usr/local", "/proc", "/sys", "/dev", layout.StateMount})

func (t *translator) writable(name string) bool {
	return slices.ContainsFunc(writableDirs, func(dir string) bool { return plan.Within(name, dir) }) ||
		slices.ContainsFunc(t.plan.Mounts, func(m plan.Mount) bool { return strings.HasPrefix(name, m.Path+"/") })
}

func (t *translator) checkWritable(name string, at diag.Pos) {
	if !t.writable(name) {
		t.report.Warnf(at, "%s is on the read-only root and cannot be written; use /usr/local, /opt or /var, or put it under files: in kiln.yaml", name)
	}
}

// needPackage warns if the image is known to lack a Debian package.
func (t *translator) needPackage(name string, at diag.Pos, purpose string) {
	if t.image == nil || len(t.image.Packages) == 0 || t.hasPackage(name) {
		return
	}
	t.report.Warnf(at, "%s needs %s, which this image lacks; add it under packages: in kiln.yaml", purpose, name)
}

func (t *translator) hasPackage(name string) bool {
	return t.image != nil && slices.ContainsFunc(t.image.Packages, func(p manifest.Package) bool { return p.Name == name })
}
