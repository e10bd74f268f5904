package plan

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"kiln/internal/diag"
)

var givesLogin = regexp.MustCompile(`authorized_keys|TrustedUserCAKeys|AuthorizedKeysCommand|` +
	`\b(ch)?passwd\b|ssh-import-id|--ssh\b`)

// CheckLogin warns if nobody could log in. It is for a node's whole config, as one source may rightly have no key.
func (p *Plan) CheckLogin(at diag.Pos) (found diag.List) {
	// What is still to be fetched may bring keys, and a config that could not be read may hold them.
	if len(p.DataSources)+len(p.Includes) > 0 || p.Diagnostics.Err() != nil {
		return nil
	}
	credential := func(u User) bool { return u.Password != "" || u.Name != "root" && len(u.Keys)+len(u.KeyURLs) > 0 }
	byFile := func(f File) bool {
		ofSSH := strings.HasPrefix(f.Path, "/etc/ssh/") || bytes.HasPrefix(f.Content, []byte("#!"))
		return strings.Contains(f.Path, "authorized_keys") || ofSSH && givesLogin.Match(f.Content)
	}
	byCommand := func(c Command) bool {
		return givesLogin.Match(c.Script) || slices.ContainsFunc(c.Argv, givesLogin.MatchString)
	}
	if !slices.ContainsFunc(p.Users, credential) && !slices.ContainsFunc(p.Files, byFile) &&
		!slices.ContainsFunc(p.Commands, byCommand) {
		found.Warnf(at, "no user has an SSH key or a password, so nobody can log in unless another source gives one; "+
			"add ssh_authorized_keys")
	}
	return found
}
