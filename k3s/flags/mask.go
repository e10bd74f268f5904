package flags

import (
	"regexp"
	"strings"
)

// Hidden stands for a secret.
const Hidden = "********"

var (
	// harmlessVariable matches the variables whose values are shown, less any login or query.
	harmlessVariable = regexp.MustCompile(`^((CONTAINERD_)?(?i:(https?|all|no)_proxy)|CONTAINERD_LOG_LEVEL|` +
		`TZ|LANG|LC_[A-Z]+|PATH|EDITOR|KUBECONFIG|SSL_CERT_(FILE|DIR)|AWS_(DEFAULT_)?REGION|` +
		`GO(GC|DEBUG|MAXPROCS|MEMLIMIT))$`)
	// secretArg matches the arguments of Kubernetes and etcd that hold a secret, where the rest name a
	// file, and those that users believe to exist, such as oidc-client-secret.
	secretArg = regexp.MustCompile(`(?i)(token|secret|passw(or)?d|passphrase|credentials?|auth|url-header|` +
		`(^|[-_]|api)(pass|key|key[-_]id))[-+]?$`)
	urlInText = regexp.MustCompile(`//[^\s"]+`)
)

// Mask returns a setting's value as it may be shown.
func Mask(name, value string) string {
	f, known := Lookup(name)
	key, rest, isPair := strings.Cut(value, "=")
	switch {
	case f.Secret && value != "":
		return Hidden
	case !known:
		return hide(value)
	case isPair && strings.HasSuffix(name, "-extra-env"):
		return key + "=" + MaskVariable(key, rest)
	case isPair && f.Passthrough() && secretArg.MatchString(key):
		return key + "=" + hide(rest)
	case isPair && f.Passthrough():
		return key + "=" + maskAddress(rest)
	case name == "server":
		return maskAddress(value)
	}
	return MaskURLs(value)
}

// MaskVariable returns an environment variable's value as it may be shown.
func MaskVariable(name, value string) string {
	if harmlessVariable.MatchString(name) {
		return maskAddress(value)
	}
	return hide(value)
}

// hide masks any value that can hold a secret.
func hide(value string) string {
	if _, isBool := ParseBool(value); isBool || value == "" {
		return value
	}
	return Hidden
}

// MaskURLs hides the logins and queries of the URLs in a text.
func MaskURLs(text string) string { return urlInText.ReplaceAllStringFunc(text, maskAddress) }

// maskAddress hides the login and the query of one URL, which may lack its scheme or be malformed.
func maskAddress(address string) string {
	start := 0
	if scheme, _, ok := strings.Cut(address, "//"); ok && !strings.ContainsAny(strings.TrimSuffix(scheme, ":"), ":@?") {
		start = len(scheme) + len("//")
	}
	scheme, rest := address[:start], address[start:]
	login, query := strings.LastIndex(rest, "@"), strings.Index(rest, "?")
	if query >= 0 && login > query {
		// Either the password holds a ? or the query an @.
		return scheme + Hidden
	}
	if query >= 0 {
		rest = rest[:query+1] + Hidden
	}
	// An @ in the path, as before an image's digest, ends no login.
	if login >= 0 && !strings.HasPrefix(rest[login:], "@sha256:") && holdsLogin(rest[:login]) {
		rest = Hidden + rest[login:]
	}
	return scheme + rest
}

func holdsLogin(beforeAt string) bool {
	host, _, hasPath := strings.Cut(beforeAt, "/")
	return !hasPath || strings.Contains(host, ":")
}
