package sbom

import (
	"os"
	"runtime"
	"strings"
	"testing"

	"kiln/image/root/tree"
	"kiln/internal/manifest"
)

func TestEveryKindIsListed(t *testing.T) {
	self, err := tree.HostFile(os.Args[0])
	if err != nil {
		t.Fatal(err)
	}
	text, err := Of(&manifest.Manifest{
		Name: "edge", K3s: manifest.K3s{Version: "v1.35.1+k3s1"},
		Packages: []manifest.Package{{Name: "libstdc++6", Version: "1:14+b1"}},
		Images:   []manifest.Image{{Name: "localhost:5000/library/app:1", Digest: "sha256:ab"}},
	}, "hash", []tree.Content{self, tree.Text("#!/bin/sh")})
	for _, want := range []string{
		"pkg:deb/debian/libstdc%2B%2B6@1%3A14%2Bb1",
		"pkg:oci/app@sha256%3Aab?repository_url=localhost%3A5000%2Flibrary%2Fapp",
		"k3s@v1.35.1%2Bk3s1", "pkg:golang/stdlib@" + strings.Fields(runtime.Version())[0],
	} {
		if err != nil || !strings.Contains(string(text), want) {
			t.Errorf("the SBOM lacks %s (%v):\n%s", want, err, text)
		}
	}
}
