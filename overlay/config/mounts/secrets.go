package mounts

import (
	"regexp"
	"slices"
	"strings"

	"kiln/k3s"
)

// harmlessOption matches a mount option that has no value, or one whose value is no secret.
var harmlessOption = regexp.MustCompile(`^([\w.-]*|([ug]id|[ufd]mask|(file_|dir_)?mode|(nfs|mount)?vers|minorversion|` +
	`(mount)?(proto|port)|(client)?addr|sec|[rw]?size|timeo|retrans|retry|nconnect|ac[a-z]+|(lookup)?cache|local_lock|` +
	`iocharset|cred(entials)?|secretfile|errors|commit|data|discard|compress(-force)?|subvol(id)?|space_cache|` +
	`logb(ufs|size)|trans|msize|version|(lower|upper|work)dir|comment|x-systemd\.[a-z-]+)=.*)$`)

// mayHoldLogin reports whether a mount holds anything that is not known to be harmless.
func mayHoldLogin(device, options string) bool {
	return k3s.MaskURLs(device) != device ||
		slices.ContainsFunc(strings.Split(options, ","), func(option string) bool {
			return !harmlessOption.MatchString(option)
		})
}

var (
	// In an SMB password, two commas stand for one.
	smbPassword = regexp.MustCompile(`(?i),pass(?:word)?=((?:[^,]|,,)*)|(,user(?:name)?=[^,%]*)%((?:[^,]|,,)*)`)
	mountSecret = regexp.MustCompile(`(?i)(^|,)(pass(word|wd)?2?|secret|token)=|://[^/]*:[^/]*@`)
)

// movePassword takes a password out of a mount's options, which `systemctl show` gives to any user.
func (r *Reader) movePassword(m *mount) {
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
			r.Generate(file, credentials, m.At).Hide(true)
			m.options = strings.TrimPrefix(rest+",credentials="+file, ",")
		}
	}
	if mountSecret.MatchString(m.options) || mountSecret.MatchString(m.Device) {
		r.Warnf(m.At, "systemctl shows the secret of %s to every user of the node; put it in a file, "+
			"and name that with an option such as secretfile= or credentials=", m.Path)
	}
}
