//go:build linux

package node

import (
	"errors"
	"os"
	"testing"

	"kiln/internal/layout"
	"kiln/overlay/node/sources"
)

// The server was flashed as the only one, and kiln apply has since made it the first of three.
func TestAResetKeepsTheAppliedConfig(t *testing.T) {
	fakePeers(t)
	n := newNode(t, keyConfig+"hostname: s1\n")
	write := func(name string, content []byte) error {
		return os.WriteFile(n.Root+layout.ConfigMount+"/"+name, content, 0o600)
	}
	local := sources.Read(n.Root)
	local.Replace(nil, []byte(founderConfig))
	err := errors.Join(local.Applied.Save(n.Root), markForReset(n.Root, write),
		os.Remove(n.Root+layout.ConfigMount+"/"+layout.ResetMarker), os.RemoveAll(n.Root+layout.StateDir),
		takeCarried(n.Root, write))
	if err != nil {
		t.Fatal(err)
	}
	n.powerOn().expect("switch on s2 or s3")
	n.Expect(layout.ConfigMount+"/"+carriedName, "")

	// The power fails while the copy is written, and so before there is a marker.
	if err := errors.Join(write(carriedName, []byte(`{"da`)), takeCarried(n.Root, write)); err != nil {
		t.Fatal(err)
	}
	n.powerOn().expect("switch on s2 or s3")
}
