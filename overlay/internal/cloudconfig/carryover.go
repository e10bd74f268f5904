package cloudconfig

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
	"kiln/overlay/internal/network"
	"kiln/overlay/internal/plan"
	"kiln/overlay/internal/value"
)

var (
	connmanFile = regexp.MustCompile(`^/var/lib/connman/([^/]+\.config|(ethernet|wifi)_[^/]+/settings)$`)
	netplanFile = regexp.MustCompile(`^/etc/netplan/[^/]+\.ya?ml$`)
	localCAFile = regexp.MustCompile(`^/usr/local/share/ca-certificates/.+\.crt$`)
)

// carryOver acts on a file that was meant for a program which nodes do not have. It reports whether
// that takes the place of writing the file.
func (t *translator) carryOver(v value.Value, f file) bool {
	switch {
	case (connmanFile.MatchString(f.Path) || f.Path == environmentFile) && !v.Afford(bytes.Count(f.Content, []byte("\n"))):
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
		t.readEnvironmentFile(f)
		return true
	case localCAFile.MatchString(f.Path):
		t.addCertificates(v.WithText(string(f.Content)))
	case strings.HasPrefix(f.Path, k3s.ConfigFile):
		if checkBulk(f.At.File, f.Content) != nil {
			t.unreadable(tooMany(f.At))
			return true
		}
	case f.Path == registriesFile && !f.Append:
		// k3s exits on a file that it cannot parse.
		t.vital(func(v value.Value) {
			for _, document := range t.documents(v, f) {
				new(mergedRegistries).read(document)
			}
		})(v)
	}
	return false
}

type advice struct {
	form *regexp.Regexp
	text string
}

func adviceFor(table []advice, text string) string {
	for _, a := range table {
		if a.form.MatchString(text) {
			return a.text
		}
	}
	return ""
}

const (
	guestAgentAdvice = "add qemu-guest-agent under packages: in kiln.yaml, and it finds its port by itself"
	ntpAdvice        = "systemd-timesyncd always runs, so list the servers under k3os.ntp_servers"
	networkAdvice    = "describe the network under network:"
)

var fileAdvice = []advice{
	{regexp.MustCompile(`^/etc/conf\.d/qemu-guest-agent$`), guestAgentAdvice},
	{regexp.MustCompile(`^/etc/(conf\.d/(ntpd|chronyd)|ntpd?\.conf|chrony/.*)$`), ntpAdvice},
	{regexp.MustCompile(`^/etc/(connman/|network/interfaces|conf\.d/net$)|^/var/lib/connman/`), networkAdvice},
	{regexp.MustCompile(`^/etc/(conf\.d/k3s|rancher/k3s/k3s-service\.env)`), "put variables under k3s.env and flags under k3s.args"},
	{regexp.MustCompile(`^/etc/(conf\.d/|runlevels/|rc\.conf$)`), "nodes run systemd, not OpenRC; write a unit's settings to /etc/systemd/system/NAME.service.d/"},
	{regexp.MustCompile(`^/etc/init\.d/`), "nodes run systemd, not OpenRC; write a unit to /etc/systemd/system and start it with `systemctl start NAME` under run_cmd"},
	{regexp.MustCompile(`^/etc/(crontabs|periodic)/`), "nodes have no cron; write a timer to /etc/systemd/system"},
	{regexp.MustCompile(`^/etc/cloud/cloud\.cfg`), "cloud-init itself does not run here, so it can go"},
}

func (t *translator) adviseOnFile(f file) {
	if text := adviceFor(fileAdvice, f.Path); text != "" {
		t.report.Warnf(f.At, "%s is written, but nothing reads it: %s", f.Path, text)
	}
	if f.Mode&0o100 != 0 && !strings.HasPrefix(f.Path, "/etc/init.d/") {
		t.adviseOnScript(f, "the script "+f.Path, commandAdvice)
	}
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

var commandAdvice = []advice{
	{regexp.MustCompile(`(rc-(update|service)|/etc/(init\.d|runlevels))\b.*\b(ntpd|chronyd)\b`), "uses OpenRC, which nodes do not have; remove it: " + ntpAdvice},
	{regexp.MustCompile(`(rc-(update|service)|/etc/(init\.d|runlevels))\b.*\biscsid\b`), "uses OpenRC, which nodes do not have; in kiln.yaml write `packages: [open-iscsi]` and `services: [iscsid.socket]`"},
	{regexp.MustCompile(`(rc-(update|service)|/etc/(init\.d|runlevels))\b.*\b(rpc\.statd|rpcbind|nfs)`), "uses OpenRC, which nodes do not have; in kiln.yaml write `packages: [nfs-common]`, which starts it when needed"},
	{regexp.MustCompile(`(rc-(update|service)|/etc/(init\.d|runlevels))\b.*\bqemu-guest-agent\b`), "uses OpenRC, which nodes do not have; " + guestAgentAdvice},
	{regexp.MustCompile(`\bconnman(ctl)?\b|\bnetplan (apply|generate)\b`), "uses a network manager that nodes do not have; remove it, and " + networkAdvice},
	{regexp.MustCompile(`\brc-(update|service|status)\b|/etc/(init\.d|runlevels)/|(?m:^\s*(sudo )?service \S+ (re)?start)`), "uses OpenRC, which nodes do not have; write `systemctl start NAME` here, or list the unit under services: in kiln.yaml"},
	{regexp.MustCompile(`\b(apk add|(apt|apt-get|yum|dnf) (-\S+ )*(install|update|upgrade))\b`), "needs a package manager, which nodes do not have; list packages under packages: in kiln.yaml"},
	{regexp.MustCompile(`get\.k3s\.io`), "installs k3s, which the image already holds; remove it, and put its flags under k3s.args"},
	{regexp.MustCompile(`\bcloud-init-per\b`), "needs cloud-init's programs; put what should run once under runcmd"},
	{regexp.MustCompile(`\bupdate-ca-certificates\b`), "is not needed; certificates under ca_certs or in /usr/local/share/ca-certificates are trusted without it"},
	{regexp.MustCompile(`\bln +(-[a-eg-z]+ +)+/usr/share/zoneinfo/`), "fails if /etc/localtime exists; write `timezone: Area/City`"},
}

// earlyAdvice is for what a config runs itself, which is always before k3s.
var earlyAdvice = append(slices.Clone(commandAdvice), advice{regexp.MustCompile(`\bkubectl +(-|apply|create|get|label|taint|wait)|/etc/rancher/k3s/k3s\.yaml|/k3s/server/(node-)?token`), "runs before k3s starts, when a new node has no cluster and no kubeconfig; move it to a script /etc/local.d/NAME.start that waits for them"})

// maxAdvised bounds the text of commands and scripts that is searched for things to advise on.
const maxAdvised = 128 << 10

// advise returns what to do about one line of shell, if anything.
func (t *translator) advise(table []advice, line string) string {
	if t.advised += len(line) + 16; t.advised > maxAdvised || strings.HasPrefix(strings.TrimSpace(line), "#") {
		return ""
	}
	return adviceFor(table, line)
}

// adviseOnScript gives each piece of advice once.
func (t *translator) adviseOnScript(f file, name string, table []advice) {
	if len(f.Content) > maxAdvised/4 {
		return
	}
	given := map[string]bool{"": true}
	for i, line := range strings.Split(string(f.Content), "\n") {
		if advice := t.advise(table, line); !given[advice] {
			given[advice] = true
			t.report.Warnf(f.place(i+1), "%s %s", name, advice)
		}
	}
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

func within(name, dir string) bool { return name == dir || strings.HasPrefix(name, dir+"/") }

func (t *translator) writable(name string) bool {
	return slices.ContainsFunc(writableDirs, func(dir string) bool { return within(name, dir) }) ||
		slices.ContainsFunc(t.plan.Mounts, func(m plan.Mount) bool { return strings.HasPrefix(name, m.Path+"/") })
}

func (t *translator) checkWritable(name string, at diag.Pos) {
	if !t.writable(name) {
		t.report.Warnf(at, "%s is on the read-only root and cannot be written; use /usr/local, /opt or /var, or put it under files: in kiln.yaml", name)
	}
}

// needPackage warns if the image is known to lack a Debian package.
func (t *translator) needPackage(name string, at diag.Pos, purpose string) {
	if t.image == nil || len(t.image.Packages) == 0 || slices.ContainsFunc(t.image.Packages, func(p manifest.Package) bool { return p.Name == name }) {
		return
	}
	t.report.Warnf(at, "%s needs %s, which this image lacks; add it under packages: in kiln.yaml", purpose, name)
}
