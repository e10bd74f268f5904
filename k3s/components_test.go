package k3s

import (
	"strings"
	"testing"
)

func TestNetworkPolicyComesWithFlannel(t *testing.T) {
	for _, c := range []struct{ listed, flannel, want string }{
		{"coredns", "", "coredns network-policy"},
		{"network-policy", "host-gw", "network-policy"},
		{"", "none", ""},
	} {
		if got := K3s.WithDefaults(strings.Fields(c.listed), c.flannel); strings.Join(got, " ") != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
