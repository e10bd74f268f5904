package userdata

import (
	"net/netip"
	"strings"

	"kiln/overlay/config/value"
)

// LocalHostname returns the name that meta-data gives the host. cloud-init makes one of an address.
func LocalHostname(meta value.Value) value.Value {
	v := meta.Get("local-hostname")
	if v.IsEmpty() {
		v = meta.Get("hostname")
	}
	if v.IsScalar() {
		if addr, err := netip.ParseAddr(v.Word()); err == nil && addr.Is4() {
			return v.WithText("ip-" + strings.ReplaceAll(addr.String(), ".", "-"))
		}
	}
	return v
}

// EachPublicKey takes a key, a list, or EC2's map of named keys.
func EachPublicKey(v value.Value, read func(value.Value)) {
	if !v.IsMap() {
		read(v)
		return
	}
	for _, entry := range v.Entries() {
		EachPublicKey(entry, read)
	}
}
