package system

import (
	"cmp"
	"regexp"
	"strings"

	"kiln/overlay/config/draft"
	"kiln/overlay/config/value"
)

// maxHostname is the kernel's limit.
const maxHostname = 64

// names holds the host name and the FQDN, with the parts that gave them.
type names struct {
	hostname, fqdn       string
	hostnameOf, fqdnOf   *draft.Part
	preferFQDN, preserve bool
	// given is the last hostname key.
	given value.Value
}

// setHostname also drops the FQDN of an earlier source if that is another host's.
func (n *names) setHostname(from *draft.Part, name string) {
	if n.fqdnOf != from && !strings.HasPrefix(n.fqdn, name+".") {
		n.fqdn = ""
	}
	n.hostname, n.hostnameOf = name, from
}

// setFQDN also names the host, unless the same source does.
func (n *names) setFQDN(from *draft.Part, name string) {
	if n.fqdn, n.fqdnOf = name, from; n.hostnameOf != from {
		n.hostname, _, _ = strings.Cut(name, ".")
	}
}

var hostNameForm = regexp.MustCompile(`^(?i)[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?(\.[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)*$`)

func hostName(v value.Value) string {
	name := strings.TrimSuffix(v.Word(), ".")
	if mended := strings.ReplaceAll(name, "_", "-"); mended != name && hostNameForm.MatchString(mended) {
		v.Warnf("holds an underscore, which Kubernetes refuses in a node's name, so %q is used", mended)
		return mended
	}
	return v.WithText(name).Match(hostNameForm,
		"made of ASCII letters, digits, dashes and dots, with at most 63 between dots")
}

func (r *Reader) readHostname(v value.Value) {
	switch name := hostName(v); {
	case len(name) > maxHostname:
		v.Errorf("is longer than the kernel's limit of %d characters; give the long name as fqdn", maxHostname)
	case name != "":
		r.names.setHostname(r.Part, name)
		r.names.given = v
	}
}

func (r *Reader) readFQDN(v value.Value) {
	if name := hostName(v); name != "" {
		r.names.setFQDN(r.Part, name)
	}
}

// result returns the host name and the FQDN.
func (n *names) result() (hostname, fqdn string) {
	switch {
	case n.preserve:
		if n.given.Node != nil {
			n.given.Warnf("is ignored, as preserve_hostname is true")
		}
		return "", ""
	case n.preferFQDN && len(n.fqdn) <= maxHostname:
		return cmp.Or(n.fqdn, n.hostname), n.fqdn
	}
	return n.hostname, n.fqdn
}

// ReadCloudHostname shortens the name as cloud-init does.
func (r *Reader) ReadCloudHostname(v value.Value) {
	switch name := hostName(v); {
	case strings.Contains(name, "."):
		r.names.setFQDN(r.Part, name)
	case name != "":
		r.names.setHostname(r.Part, name)
	}
}
