package registry

import (
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	digest := "sha256:" + strings.Repeat("a", 64)
	for in, want := range map[string]string{
		"nginx":                          "docker.io/library/nginx:latest",
		"rancher/klipper-lb:v0.3.4":      "docker.io/rancher/klipper-lb:v0.3.4",
		"index.docker.io/library/redis":  "docker.io/library/redis:latest",
		"localhost:5000/app":             "localhost:5000/app:latest",
		"quay.io/cilium/cni:1@" + digest: "quay.io/cilium/cni@" + digest,
	} {
		if got, err := Parse(in); got.String() != want || err != nil {
			t.Errorf("Parse(%q) = %q, %v; want %q", in, got, err, want)
		}
	}
	for _, in := range []string{"", "Nginx", "two words", "https://example.com/app", "app@sha256:12"} {
		if _, err := Parse(in); err == nil || !strings.Contains(err.Error(), "is not an image name") {
			t.Errorf("Parse(%q) gives %v", in, err)
		}
	}
}
