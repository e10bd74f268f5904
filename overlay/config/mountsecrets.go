package config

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
