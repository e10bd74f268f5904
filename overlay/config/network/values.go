package network

import (
	"cmp"
	"math"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"kiln/overlay/config/unitfile"
	"kiln/overlay/config/value"
)

var (
	idForm   = regexp.MustCompile(`^\w[\w.-]{0,63}$`)
	nameForm = regexp.MustCompile(`^\w[\w.-]{0,14}$`)
)

// The readers of lists that other packages share.
var (
	Addresses = value.EachWord(Address)
	Domains   = value.EachWord(value.Matching(`^~?(\.|\w[\w.-]{0,252})$`, "a domain name"))
	Hosts     = value.EachWord(value.Matching(`^[\w:][\w.:-]{0,252}$`, "a host name or an address"))
)

// Address reads an IP address.
func Address(v value.Value) string {
	word := v.Word()
	addr, err := netip.ParseAddr(word)
	if err == nil && addr.Zone() == "" {
		return addr.String()
	}
	if word != "" {
		v.Errorf("must be an IP address, not %.60q", word)
	}
	return ""
}

// prefix reads an address with a prefix length or a netmask after a slash.
func prefix(v value.Value) netip.Prefix {
	word := v.Word()
	address, mask, _ := strings.Cut(word, "/")
	if m, err := netip.ParseAddr(mask); err == nil {
		if ones, bits := net.IPMask(m.AsSlice()).Size(); bits != 0 {
			mask = strconv.Itoa(ones)
		}
	}
	p, err := netip.ParsePrefix(address + "/" + mask)
	if err != nil {
		v.Errorf("must be an address with its prefix length, such as 192.168.1.10/24, not %.60q", word)
	}
	return p
}

// destination reads a network or one address. It is empty for the default route.
func destination(v value.Value) string {
	switch word := v.Word(); {
	case word == "default":
		return ""
	case !strings.Contains(word, "/"):
		return Address(v)
	}
	return prefix(v).Masked().String()
}

func mac(v value.Value) string {
	word := v.Word()
	address, err := net.ParseMAC(word)
	if err != nil && word != "" {
		v.Errorf("must be a MAC address such as 52:54:00:12:34:56, not %.60q", word)
	}
	return address.String()
}

func linkID(v value.Value) string { return v.Match(idForm, "an interface's name") }

func linkName(v value.Value) string {
	return v.Match(nameForm, "an interface's name of at most 15 characters")
}

// either reads a boolean as one of two words.
func either(ifTrue, ifFalse string) func(value.Value) string {
	return func(v value.Value) string {
		if v.Bool() {
			return ifTrue
		}
		return ifFalse
	}
}

// spaced reads a list as one option's value.
func spaced(read func(value.Value) string) func(value.Value) string {
	return func(v value.Value) string { return strings.Join(value.Each(v.Words(), read), " ") }
}

func number(lowest, highest int64) func(value.Value) string {
	return func(v value.Value) string { return strconv.FormatInt(v.Int(lowest, highest), 10) }
}

var (
	yesNo, noYes = either("yes", "no"), either("no", "yes")

	count  = number(0, math.MaxUint32)
	mtu    = number(68, 65536)
	vlanID = number(0, 4094)

	linkIDs  = value.EachWord(linkID)
	glob     = value.Matching(`^[\w.*?\[\]-]{1,127}$`, "a name or a pattern")
	duration = value.Matching(`^\d+(\.\d+)?(ms|s)?$`, "a time such as 100ms or 2s")
	country  = value.Matching(`^([A-Za-z]{2}|00)$`, "a country's two-letter code")

	hashPolicy = numbered("layer2", "layer3+4", "layer2+3", "encap2+3", "encap3+4")
	bondMode   = numbered("balance-rr", "active-backup", "balance-xor", "broadcast", "802.3ad",
		"balance-tlb", "balance-alb")
	routeType = choice("unicast", "anycast", "blackhole", "broadcast", "local", "multicast",
		"prohibit", "throw", "unreachable")
)

// span reads a time, in the given unit if it has none.
func span(unit string) func(value.Value) string {
	return func(v value.Value) string {
		word := duration(v)
		if word == "" || strings.HasSuffix(word, "s") {
			return word
		}
		return word + unit
	}
}

func choice(choices ...string) func(value.Value) string {
	return func(v value.Value) string { return v.OneOf(choices...) }
}

// numbered is a choice that the kernel also takes by its index.
func numbered(choices ...string) func(value.Value) string {
	return func(v value.Value) string {
		if i, err := strconv.Atoi(v.Word()); err == nil && i >= 0 && i < len(choices) {
			return choices[i]
		}
		return v.OneOf(choices...)
	}
}

// set returns a reader that stores one of networkd's options.
func set(options unitfile.Options, name string, read func(value.Value) string) func(value.Value) {
	return func(v value.Value) {
		if !v.IsEmpty() {
			options[name] = cmp.Or(read(v), options[name])
		}
	}
}
