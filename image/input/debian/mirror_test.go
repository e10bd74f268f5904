package debian

import (
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"
)

func TestChooseMirror(t *testing.T) {
	const (
		list    = "etc/apt/sources.list"
		sources = "etc/apt/sources.list.d/debian.sources"
		old     = "https://snapshot.debian.org/archive/debian"
		day     = "/20250810T120000Z"
	)
	type files = map[string]string
	host := files{list: "deb http://host/debian trixie main\ndeb http://safe/s trixie-security main\n"}
	for name, test := range map[string]struct {
		spec, host     files
		env            string
		want, security string
	}{
		"spec first": {
			spec: files{"debian": "http://spec/debian/"}, env: "http://env", host: host, want: "http://spec/debian",
			security: "http://spec/debian-security",
		},
		"environment": {
			spec: files{"debian-security": "http://s"}, env: "http://env", host: host, want: "http://env",
			security: "http://s",
		},
		"one-line":       {host: host, want: "http://host/debian", security: "http://safe/s"},
		"no apt":         {want: mainArchive, security: securityArchive},
		"named snapshot": {env: "snapshot", host: host, want: old + day, security: old + "-security" + day},
		"Ubuntu and vendors": {host: files{list: `deb http://u/ubuntu noble main
			deb http://u/ubuntu noble-security main
			deb [arch=amd64 signed-by=/etc/apt/keyrings/v.gpg] https://vendor/debian bookworm main
			deb https://vendor/linux/debian bookworm stable
			deb https://vendor bookworm main
			# deb http://off/debian trixie main
			deb-src http://src/debian trixie main
			deb cdrom:[Debian 13]/ trixie main
			deb [`}, want: mainArchive, security: securityArchive},
		"options": {
			host: files{list: "\ufeffdeb [ arch=amd64 ] http://a/debian/ stable main # near\r\n"},
			want: "http://a/debian", security: "http://a/debian-security",
		},
		"deb822": {host: files{sources: "Types: deb\r\nURIs: http://off/debian\r\nSuites: trixie\r\nComponents: main\r\n" +
			"Enabled: No\r\n\r\n" +
			"types: deb-src deb\r\n# note\r\nuris: http://a/d\r\nsuites:\r\n trixie\r\n trixie-updates\r\n" +
			"components: contrib main"},
			want: "http://a/d", security: "http://a/d-security"},
		"cloud image": {host: files{
			sources: "Types: deb\nURIs: mirror+file:///etc/apt/mirrors/d.list\nSuites: trixie\nComponents: main\n" +
				"Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg\n",
			"etc/apt/mirrors/d.list": "# first\nhttps://cdn/d\tpriority:1\n",
		}, want: "https://cdn/d", security: "https://cdn/d-security"},
	} {
		root := fstest.MapFS{}
		for path, text := range test.host {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		for suite, want := range map[string]string{backports: test.want, security: test.security} {
			got := chooseMirror(suite, test.spec, test.env, root).url(time.Date(2025, 8, 9, 0, 0, 0, 0, time.UTC))
			if got != want {
				t.Errorf("%s: %s is at %s, want %s", name, suite, got, want)
			}
		}
	}
}

func TestOnlyAnUnnamedMirrorIsBackedByTheSnapshotArchive(t *testing.T) {
	day := time.Date(2025, 8, 9, 0, 0, 0, 0, time.UTC)
	for env, want := range map[string][]string{
		"":            {mainArchive, "https://snapshot.debian.org/archive/debian/20250810T120000Z"},
		"http://site": {"http://site"},
	} {
		if got := chooseMirror(stable, nil, env, fstest.MapFS{}).packageURLs(day); !slices.Equal(got, want) {
			t.Errorf("with the mirror %q, packages come from %q", env, got)
		}
	}
}

func TestAPinThatIsGoneComesFromTheNextArchive(t *testing.T) {
	packages := []pkg{{Name: "gone"}, {Name: "here"}}
	s, old := newSite(t, packages...), newSite(t, packages...)
	s.Alter("pool/gone", func([]byte) []byte { return nil })
	a := s.archive()
	pins, err := a.Resolve(t.Context(), Request{Set: "root", Arch: "amd64", Packages: []string{"gone", "here"}})
	if err != nil {
		t.Fatal(err)
	}
	for _, pin := range pins {
		if _, err := a.downloadFrom(t.Context(), pin, []string{s.Mirrors["debian"], old.Mirrors["debian"]}); err != nil {
			t.Error(err)
		}
	}
	if asked := strings.Join(old.Requests(), " "); asked != "/debian/pool/gone_1_all.deb" {
		t.Errorf("the second archive was asked for %q", asked)
	}
}
