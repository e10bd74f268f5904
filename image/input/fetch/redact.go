package fetch

import (
	"net/url"
	"strings"
)

// Redact returns a URL without the parts that may hold credentials: its user, password and query.
// It works on text that is no valid URL, since a password with an odd character makes it so.
func Redact(address string) string {
	scheme, rest, found := strings.Cut(address, "://")
	if found {
		scheme += "://"
	} else {
		scheme, rest = "", address
	}
	if at := strings.LastIndex(rest, "@"); at >= 0 && !plainHost(address) {
		rest = rest[at+1:]
	}
	rest, _, _ = strings.Cut(rest, "?")
	return scheme + rest
}

// plainHost reports whether address is a valid URL that names no user, so that any @ is in its path.
func plainHost(address string) bool {
	u, err := url.Parse(address)
	return err == nil && u.Host != "" && u.User == nil && u.Fragment == ""
}
