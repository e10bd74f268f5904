//go:build linux

package daemon

import (
	"crypto/ed25519"
	"encoding/json"
	"strings"
	"testing"

	"kiln/internal/fleet"
	"kiln/internal/kube"
	"kiln/internal/update"
	"kiln/overlay/node/upgrade"
)

func TestOnlyTheSigningKeyAllowsAnOlderImage(t *testing.T) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	foreign := ed25519.NewKeyFromSeed([]byte(strings.Repeat("x", ed25519.SeedSize)))
	status := fleet.Status{PublicKeys: []string{update.PublicHalf(key)}, BootID: "now"}
	for name, sign := range map[string]func(*fleet.Request){
		"permitted":    func(r *fleet.Request) { r.Sign(key, "edge", "now") },
		"no permit":    func(*fleet.Request) {},
		"another key":  func(r *fleet.Request) { r.Sign(foreign, "edge", "now") },
		"another node": func(r *fleet.Request) { r.Sign(key, "other", "now") },
		"a past boot":  func(r *fleet.Request) { r.Sign(key, "edge", "past") },
		"another name": func(r *fleet.Request) { r.Sign(key, "edge", "now"); r.Reference = "os:0" },
	} {
		request, started := fleet.Request{Format: fleet.Format, ID: "a", Reference: "os:1", AllowOlder: true}, make(chan fleet.Request)
		sign(&request)
		text, _ := json.Marshal(request) // it fails only for other types
		m := member{upgrade: func(r fleet.Request) { started <- r }}
		m.begin(kube.Meta{Name: "edge", Annotations: map[string]string{fleet.RequestAnnotation: string(text)}}, upgrade.Record{}, status)
		if got := (<-started).AllowOlder; got != (name == "permitted") {
			t.Errorf("%s: an older image is allowed: %t", name, got)
		}
	}
}
