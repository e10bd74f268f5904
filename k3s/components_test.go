package k3s

import "testing"

func TestNetworkPolicyComesWithFlannel(t *testing.T) {
	equal(t, "by default", WithDefaults([]string{"coredns"}, ""), []string{"coredns", "network-policy"})
	equal(t, "when listed", WithDefaults([]string{"network-policy"}, "host-gw"), []string{"network-policy"})
	equal(t, "with another CNI", WithDefaults(nil, "none"), nil)
}
