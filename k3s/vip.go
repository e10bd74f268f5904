package k3s

import (
	"fmt"
	"net/netip"
	"strings"
)

// ParseVIP reads a virtual IP. Its errors read on from the name of the key.
func ParseVIP(text string) (netip.Addr, error) {
	text = strings.TrimSpace(text)
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return netip.Addr{}, fmt.Errorf("takes an address with no prefix length; write %s", prefix.Addr())
	}
	address, err := netip.ParseAddr(text)
	if err != nil {
		return netip.Addr{}, fmt.Errorf("must be an IP address such as 192.168.1.10, not %.80q", MaskURLs(text))
	}
	if address = address.Unmap(); !address.IsGlobalUnicast() || address.Zone() != "" {
		return netip.Addr{}, fmt.Errorf("must be an unused address of the servers' subnet, which %.80q cannot be", text)
	}
	return address, nil
}
