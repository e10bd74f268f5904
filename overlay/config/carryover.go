package config

import (
	"bytes"
	"regexp"
	"strings"

	"kiln/overlay/config/draft"
	"kiln/overlay/config/k3skeys"
	"kiln/overlay/config/network"
	"kiln/overlay/config/value"
)

var (
	connmanFile = regexp.MustCompile(`^/var/lib/connman/([^/]+\.config|(ethernet|wifi)_[^/]+/settings)$`)
	netplanFile = regexp.MustCompile(`^/etc/netplan/[^/]+\.ya?ml$`)
	localCAFile = regexp.MustCompile(`^/usr/local/share/ca-certificates/.+\.crt$`)
)

// carryOver acts on a file that was meant for a program which nodes do not have. It reports whether
// that takes the place of writing the file.
func (t *translator) carryOver(v value.Value, f draft.File) bool {
	byLine := connmanFile.MatchString(f.Path) || f.Path == k3skeys.EnvironmentFile || k3skeys.IsServiceFile(f.Path)
	switch {
	case byLine && !v.Afford(bytes.Count(f.Content, []byte("\n"))):
		t.loseFile(v, f)
		return true
	case connmanFile.MatchString(f.Path):
		t.system.Network.ReadConnman(f.Path, v.Embed(network.ParseKeyFile(draft.PlainText(f.Content)), f.Place))
		return true
	case netplanFile.MatchString(f.Path):
		for _, document := range t.Documents(v, f) {
			t.system.Network.Read(document)
		}
		return true
	case f.Path == k3skeys.EnvironmentFile:
		t.k3s.ReadEnvironmentFile(f)
		return true
	case localCAFile.MatchString(f.Path):
		t.system.AddCertificates(v.WithText(string(f.Content)))
	case strings.HasPrefix(f.Path, t.Distribution.ConfigFile()):
		if draft.CheckBulk(f.At.File, f.Content) != nil {
			t.Unreadable(draft.TooMany(f.At))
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
func (t *translator) asSSHDropin(f draft.File) draft.File {
	const dropin = "/etc/ssh/sshd_config.d/20-write-files.conf"
	t.Warnf(f.At, "%s is written as %s, so that its settings hold and sshd still finds the configured keys; "+
		"write that path", f.Path, dropin)
	text := sshOwnSetting.ReplaceAllString(draft.PlainText(f.Content), "#$0")
	text = sshKeysFile.ReplaceAllString(text, "${0}/etc/ssh/authorized_keys.d/%u ")
	f.Path, f.Content = dropin, []byte(text)
	return f
}
