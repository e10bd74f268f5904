package inspect

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"kiln/image/disk/erofs"
	"kiln/image/disk/format"
	"kiln/image/root/tree"
	"kiln/internal/layout"
	"kiln/internal/update"
	"kiln/internal/verity"
)

func TestDiff(t *testing.T) {
	kept, gone := Item{Kind: "component", Name: "coredns"}, Item{Kind: "component", Name: "web"}
	came := Item{Kind: "addon", Name: "web", Mode: "apply"}
	old, now := Item{Kind: "package", Name: "bash", Version: "1"}, Item{Kind: "package", Name: "bash", Version: "2"}
	got := Diff(&Info{Items: []Item{kept, gone, old}}, &Info{Items: []Item{kept, came, now}})
	want := []Change{{Old: &gone}, {Old: &old, New: &now}, {New: &came}}
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(Item{})); diff != "" {
		t.Error(diff)
	}
}

// updateWith writes an update whose root holds a manifest and the entries.
func updateWith(t *testing.T, manifest string, entries ...tree.Entry) string {
	t.Helper()
	slot, err := format.TempRaw()
	if err != nil {
		t.Fatal(err)
	}
	defer slot.Close()
	root, file := tree.New(), filepath.Join(t.TempDir(), "edge.update")
	addErr := root.Add(append(entries, tree.File(layout.ManifestFile, 0o644, tree.Text(manifest), "test"))...)
	blocks, rootErr := erofs.Write(t.Context(), slot, root, time.Unix(1_750_000_000, 0), io.Discard)
	volume, treeErr := verity.Append(t.Context(), slot, slot, blocks)
	in := update.Input{Root: io.NewSectionReader(slot, 0, volume.HashOffset())}
	in.Files = []update.File{{Path: "a", Data: []byte("a")}}
	in.Summary = update.Summary{Board: "vm-amd64", RootHash: volume.RootHash, RootBlocks: blocks}
	err = format.WriteFile(file, func(out *os.File) error { return update.Write(t.Context(), out, in) })
	if err := errors.Join(addErr, rootErr, treeErr, err); err != nil {
		t.Fatal(err)
	}
	return file
}

func TestReadShowsConfigFilesAndKeys(t *testing.T) {
	inspect := func(key, hostname, token, motd string) *Info {
		config := "hostname: " + hostname + "\nk3s: {role: agent, config: {node-label: [a=b], token: " + token + "}}\n"
		kept := layout.FactoryDir + "/etc/kept"
		info, err := Read(t.Context(), updateWith(t,
			fmt.Sprintf(`{"format": 1, "publicKeys": [%q], "files": ["/etc/kept", "/etc/link", "/etc/motd", %q]}`,
				key, kept),
			tree.File(layout.BakedConfig, 0o600, tree.Text(config), "test"),
			tree.File("/etc/motd", 0o644, tree.Text(motd), "test"), tree.Symlink("/etc/link", "motd", "test"),
			tree.File("/etc/kept", 0o600, tree.Text(""), "test"), tree.File(kept, 0o600, tree.Text("kept"), "test"),
		), nil)
		if err != nil {
			t.Fatal(err)
		}
		if text, _ := json.Marshal(info); strings.Contains(string(text), token) {
			t.Errorf("the token shows in %s", text)
		}
		return info
	}
	digest := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte("kept")))
	first := inspect("AAAA", "one", "k7q2m9x4", "hello")
	for _, want := range []Item{
		{Kind: "key", Name: "AAAA"},
		{Kind: "config", Name: "hostname", Value: "one"},
		{Kind: "config", Name: "role", Value: "agent"},
		{Kind: "config", Name: "effective.node-label", Value: "a=b"},
		{Kind: "file", Name: "/etc/link", Mode: "link", Value: "motd"},
		{Kind: "file", Name: "/etc/kept", Mode: "0600", Size: 4, Version: digest},
	} {
		if !slices.Contains(first.Items, want) {
			t.Errorf("%+v is not among %+v", want, first.Items)
		}
	}
	for want, next := range map[string]*Info{
		"":                 inspect("AAAA", "one", "k7q2m9x4", "hello"),
		layout.BakedConfig: inspect("AAAA", "one", "z3w8r5t1", "hello"),
		"AAAA " + layout.BakedConfig + " hostname /etc/motd BBBB": inspect("BBBB", "two", "k7q2m9x4", "howdy"),
	} {
		var changed []string
		for _, change := range Diff(first, next) {
			if change.Old == nil {
				change.Old = change.New
			}
			changed = append(changed, change.Old.Name)
		}
		if got := strings.Join(changed, " "); got != want {
			t.Errorf("these differ: %q, want %q", got, want)
		}
	}
}

func TestReadRefusesAnUpdateWithAnotherRoot(t *testing.T) {
	file := filepath.Join(t.TempDir(), "rpi4.update")
	in := update.Input{Root: bytes.NewReader(make([]byte, 8192))}
	in.Summary = update.Summary{Board: "rpi4", RootHash: strings.Repeat("1", 64), RootBlocks: 2}
	if err := format.WriteFile(file, func(out *os.File) error { return update.Write(t.Context(), out, in) }); err != nil {
		t.Fatal(err)
	}
	if _, err := Read(t.Context(), file, nil); err == nil || !strings.Contains(err.Error(), "does not match") {
		t.Errorf("got %v", err)
	}
}
