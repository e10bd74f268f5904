//go:build linux

package trust

import (
	"crypto/rsa"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"kiln/internal/efivar"
	"kiln/internal/layout"
	"kiln/internal/secureboot"
	"kiln/internal/store"
	"kiln/overlay/node/configpart"
	"kiln/overlay/node/sources"
)

type files = map[string]string

var keys = sync.OnceValues(func() (owner, other secureboot.Key) {
	owner, _ = secureboot.Generate("owner")
	other, _ = secureboot.Generate("other")
	return owner, other
})

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// node is a folder, with another for its config partition.
type node struct {
	*testing.T
	root      string
	partition configpart.Partition
}

func newNode(t *testing.T) node {
	n := node{t, t.TempDir(), configpart.Partition{Dir: t.TempDir()}}
	must(t, os.MkdirAll(string(efivar.Below(n.root)), 0o700))
	return n
}

// settled returns a node that has had its first config.
func settled(t *testing.T, first files) node {
	n := newNode(t)
	n.boot(first, "")
	must(t, n.gate().Close())
	return n
}

func (n node) gate() *Gate {
	owner, _ := keys()
	g, err := Open(n.root, [][]byte{owner.Cert.Raw})
	must(n.T, err)
	return g
}

func signedBy(key secureboot.Key, hour int, given files) files {
	all := map[string][]byte{}
	for name, text := range given {
		all[name] = []byte(text)
	}
	_ = secureboot.SignConfig(all, []*rsa.PrivateKey{key.Private}, time.Date(2026, 1, 1, hour, 0, 0, 0, time.UTC))
	given = maps.Clone(given)
	given[secureboot.SignatureName] = string(all[secureboot.SignatureName])
	return given
}

func signed(hour int, given files) files {
	owner, _ := keys()
	return signedBy(owner, hour, given)
}

// boot puts files on the partition, does what a daemon does at its start, and reports whether that asks for a reset.
func (n node) boot(put files, warning string) bool {
	n.Helper()
	for name, text := range put {
		must(n.T, n.partition.Write(name, []byte(text)))
	}
	g := n.gate()
	must(n.T, os.RemoveAll(n.root+layout.RunDir))
	must(n.T, Resume(n.root, n.partition, g))
	taken, err := g.Take(n.partition, "edge-1")
	must(n.T, err)
	got := fmt.Sprint(taken.Warnings)
	if (len(taken.Warnings) == 0) != (warning == "") || !strings.Contains(got, warning) {
		n.Errorf("the warnings are %s, want %q", got, warning)
	}
	return taken.Reset
}

func (n node) expect(dir string, want files) {
	n.Helper()
	found, err := readFolder(dir)
	must(n.T, err)
	if !maps.EqualFunc(found, want, func(a []byte, b string) bool { return string(a) == b }) {
		n.Errorf("%s has %q, want %q", dir, found, want)
	}
}

func (n node) expectConfig(want files) { n.Helper(); n.expect(n.root+ConfigDir, want) }

func (n node) clearPartition() { must(n.T, os.RemoveAll(n.partition.Dir)) }

var first = files{"config.yaml": "token: first", "config.d/10-net.yaml": "net", "config.yaml~": "token: draft"}

func TestTheFirstConfigMoves(t *testing.T) {
	n := settled(t, first)
	n.expectConfig(first)
	n.expect(n.partition.Dir, nil)

	// A power cut has left one file whole, and one erased in part.
	n.boot(files{"config.yaml": "\x00\x00\x00\x00\x00\x00 first", "CONFIG.D/10-net.yaml": "net"}, "")
	n.expectConfig(first)
	n.expect(n.partition.Dir, nil)
}

func TestALaterConfigNeedsASignature(t *testing.T) {
	n, edit := settled(t, signed(2, first)), files{"config.d/50-keys.yaml": "a key"}
	_, other := keys()
	changed := signed(3, edit)
	changed["config.d/50-keys.yaml"] = "another key"
	for _, c := range []struct {
		put     files
		warning string
	}{
		{edit, "KILN_CONFIG/config.d/50-keys.yaml: this has no effect, as it is not signed"},
		{files{"Config.YML.txt": "x"}, "is not signed"},
		{files{"extra.txt": "what the config includes"}, "extra.txt: this has no effect, as it is not signed"},
		{files{"System Volume Information/IndexerVolumeGuid": "x", "config.d/._a.txt": "x", ".fseventsd/1": "x"}, ""},
		{signedBy(other, 3, edit), "is not signed"},
		{changed, "is not signed"},
		{files{"config.yaml": "x", "kiln.sig": signed(1, first)["kiln.sig"]}, "is not signed"},
		{files{"config.yaml": "x", "kiln.sig": "-----BEGIN A-----\nAA==\n-----END A-----\n"}, "is not signed"},
		{files{"config.yaml": strings.Repeat("#", 16<<20+1)}, "larger than the limit"},
		{signed(1, edit), "signed no later than the node's last change of config, at 2026-01-01 02:00:00"},
	} {
		n.clearPartition()
		n.boot(c.put, c.warning)
		n.expectConfig(first)
		n.expect(n.partition.Dir, c.put)
	}

	n.clearPartition()
	delivery := signed(3, files{"Config.yml": "token: second", "config.d/10-NET.yaml": ""})
	delivery["kiln.sig"] = "\ufeff" + strings.ReplaceAll(delivery["kiln.sig"], "\n", "\r\n")
	n.boot(delivery, "")
	want := files{"Config.yml": "token: second", "config.d/10-NET.yaml": "", "config.yaml~": "token: draft"}
	n.expectConfig(want)
	n.expect(n.partition.Dir, nil)
	n.boot(signed(2, files{"config.yaml": "token: first"}), "signed no later")
	n.expectConfig(want)

	n.clearPartition()
	must(t, os.WriteFile(n.root+recordFile, []byte("damage"), 0o600))
	n.boot(edit, "is not signed")
}

func TestAResetMarkerServesOnceAndOnOneNode(t *testing.T) {
	n, marker := settled(t, first), signed(1, files{"Reset.txt": "\ufeffEdge-1\r\n"})
	for warning, put := range map[string]files{
		"the node is not reset, as this is not signed": {"reset": "edge-1"},
		"is for another node; write edge-1 in it":      signed(1, files{"reset": "edge-2"}),
	} {
		if n.boot(put, warning) {
			t.Errorf("%q resets the node", put)
		}
		n.clearPartition()
	}
	if !n.boot(marker, "") {
		t.Fatal("a signed marker does not reset the node")
	}
	must(t, carry(n.root, n.partition, nil))
	must(t, os.RemoveAll(n.root+layout.StateDir))
	if n.boot(marker, "signed no later") {
		t.Error("the marker resets the node again")
	}
}

func TestAResetKeepsTheConfigSecretAndTheGateClosed(t *testing.T) {
	reset := func() node {
		n := settled(t, first)
		must(t, store.Write(n.root+layout.DataSourceDir+"/seeds.json", []byte("token: drive"), 0o600))
		must(t, carry(n.root, n.partition, &sources.Applied{Data: []byte("token: applied")}))
		text, err := os.ReadFile(filepath.Join(n.partition.Dir, carriedName))
		if err != nil || strings.Contains(string(text), "token") || strings.Contains(string(text), "dG9rZW4") {
			t.Fatalf("the partition has %q, %v", text, err)
		}
		must(t, Resume(n.root, n.partition, n.gate())) // the daemon restarts before the machine does
		return n
	}
	expectRest := func(n node) {
		t.Helper()
		n.expect(n.root+layout.DataSourceDir, files{"seeds.json": "token: drive"})
		n.expect(string(efivar.Below(n.root)), nil)
		if _, err := os.Stat(filepath.Join(n.partition.Dir, carriedName)); err == nil {
			t.Error("the carried config stays on the partition")
		}
	}

	n := reset()
	must(t, os.RemoveAll(n.root+layout.StateDir))
	n.boot(files{"config.d/planted.yaml": "a key"}, "is not signed")
	n.expectConfig(first)
	expectRest(n)
	if a := sources.Read(n.root).Applied; a == nil || string(a.Data) != "token: applied" {
		t.Errorf("the applied config is %v", a)
	}

	n = reset() // and the power fails before the mark
	n.boot(nil, "")
	n.expectConfig(first)
	expectRest(n)

	n = reset() // and the TPM is gone
	must(t, os.RemoveAll(n.root+layout.StateDir))
	must(t, os.RemoveAll(n.root+layout.RunDir))
	must(t, Resume(n.root, n.partition, nil))
	n.expect(n.partition.Dir, first)
	expectRest(n)

	n = reset() // and the disk moves to another machine
	n.root = t.TempDir()
	if err := Resume(n.root, n.partition, n.gate()); err == nil || !strings.Contains(err.Error(), "put a config there") {
		t.Errorf("got %v", err)
	}
}
