package debian

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/google/go-cmp/cmp"

	"kiln/image/input/cache"
	"kiln/image/input/fetch"
	"kiln/image/spec/lock"
)

// site is a mirror, with the cache and the lock file of the builds that use it.
type site struct {
	*testMirror
	t                  *testing.T
	cacheDir, lockFile string
}

func newSite(t *testing.T, packages ...pkg) *site {
	return &site{newMirror(t, packages...), t, t.TempDir(), filepath.Join(t.TempDir(), "kiln.lock")}
}

// archive is what a new run of kiln would use.
func (s *site) archive() *Archive {
	s.t.Helper()
	c, err := cache.Open(s.cacheDir)
	if err != nil {
		s.t.Fatal(err)
	}
	l, err := lock.Load(s.lockFile)
	if err != nil {
		s.t.Fatal(err)
	}
	return &Archive{
		Fetch: &fetch.Client{Cache: c, Pause: time.Millisecond}, Cache: c, Lock: l, Mirrors: s.Mirrors,
		Keyring: s.Keyring,
	}
}

func (s *site) install(names ...string) ([]Package, error) {
	a := s.archive()
	packages, err := a.Install(s.t.Context(), Request{Set: "root", Arch: "amd64", Packages: names})
	if err != nil {
		return nil, err
	}
	return packages, a.Lock.Save(true)
}

// expect installs the names, and compares the result as "name=version …".
func (s *site) expect(want string, names ...string) {
	s.t.Helper()
	packages, err := s.install(names...)
	var got []string
	for _, p := range packages {
		got = append(got, p.Name+"="+p.Version)
	}
	if err != nil || strings.Join(got, " ") != want {
		s.t.Fatalf("%v gives %v, %v; want %s", names, got, err, want)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("the error is %v; want one line with %q", err, part)
	}
}

func TestEntries(t *testing.T) {
	long := "/usr/share/" + strings.Repeat("long/", 40) + "name"
	files := []debFile{
		{Header: tar.Header{Typeflag: tar.TypeDir, Name: "./tmp/", Mode: 0o1777}},
		{
			Header:  tar.Header{Name: "./usr/bin/chage", Mode: 0o2755, Gid: 42, Uname: "root", Gname: "shadow"},
			Content: "program",
		},
		{Header: tar.Header{Typeflag: tar.TypeLink, Name: "./usr/bin/same", Linkname: "./usr/bin/chage"}},
		linkFile("./usr/bin/link", "../../etc/x"),
		regularFile("."+long, 0o644, "far"),
		regularFile("./empty", 0o4600, ""),
	}
	want := []string{
		"/tmp dtrwxrwxrwx 0 ", "/usr/bin/chage grwxr-xr-x 42 program", "/usr/bin/same grwxr-xr-x 42 program",
		"/usr/bin/link Lrwxrwxrwx 0 ../../etc/x", long + " -rw-r--r-- 0 far", "/empty urw------- 0 ",
	}
	for _, compression := range []string{".xz", ".gz", ".zst"} {
		packages, err := newSite(t, pkg{Name: "a", Compression: compression, Files: files}).install("a")
		if err != nil {
			t.Fatal(err)
		}
		p := packages[0]
		var got []string
		for _, e := range p.Entries {
			data, err := e.Content.ReadAll()
			if err != nil {
				t.Fatal(err)
			}
			got = append(got, fmt.Sprintf("%s %v %d %s%s", e.Path, e.Mode, e.GID, e.Link, data))
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s: %s", compression, diff)
		}
		if p.Date.Unix() != debDate || len(p.Owners) != 2 || p.Owners["/usr/bin/same"] != (Owner{"root", "shadow"}) {
			t.Errorf("%s: the date is %v and the owners are %v", compression, p.Date, p.Owners)
		}
	}
}

func TestPinsDoNotMove(t *testing.T) {
	s := newSite(t, pkg{Name: "app", Depends: "libc, old"}, pkg{Name: "libc"}, pkg{Name: "old"})
	s.expect("app=1 libc=1 old=1", "app")
	s.Publish(pkg{Name: "app", Version: "2", Depends: "libc"}, pkg{Name: "libc", Version: "2"},
		pkg{Name: "extra", Version: "2", Depends: "libc"}, pkg{Name: "picky", Depends: "libc (>= 2)"})
	s.expect("app=1 extra=2 libc=1 old=1", "app", "extra")
	_, err := s.install("app", "picky")
	wantError(t, err, "package picky needs libc (>= 2), but kiln.lock pins libc at 1")

	s.Requests()
	s.expect("app=1 extra=2 libc=1 old=1", "extra", "app")
	s.expect("app=1 libc=1 old=1", "app")
	if requests := s.Requests(); len(requests) > 0 {
		t.Errorf("warm builds asked for %v", requests)
	}
	text, err := os.ReadFile(s.lockFile)
	if err != nil || bytes.Contains(text, []byte("extra")) || bytes.Contains(text, []byte("127.0.0.1")) {
		t.Errorf("the lock keeps a dropped package or the mirror: %v\n%s", err, text)
	}

	s.cacheDir = t.TempDir()
	s.expect("app=1 libc=1 old=1", "app")
	if requests := s.Requests(); len(requests) != 3 {
		t.Errorf("a locked build with an empty cache asked for %v", requests)
	}
	s.cacheDir = t.TempDir()
	s.Alter("pool/old_", func([]byte) []byte { return nil })
	_, err = s.install("app")
	wantError(t, err, "move the pin of old with kiln lock --update")
}

func TestRenewedPinsMoveAndOfflineBuildsAskForNothing(t *testing.T) {
	s, request := newSite(t, pkg{Name: "app"}), Request{Set: "root", Arch: "amd64", Packages: []string{"app"}}
	install := func(prepare func(*Archive)) (changes []string, err error) {
		a := s.archive()
		prepare(a)
		if _, err = a.Install(t.Context(), request); err != nil {
			return nil, err
		}
		changes = a.Lock.Changes(true)
		return changes, a.Lock.Save(true)
	}
	offline, renew := func(a *Archive) { a.Cache.Offline = true }, func(a *Archive) { a.Lock.Renew() }
	_, err := install(offline)
	wantError(t, err, "leave out --offline")
	if _, err := install(renew); err != nil {
		t.Fatal(err)
	}
	s.Publish(pkg{Name: "app", Version: "2"})
	s.Requests()
	if changes, err := install(offline); err != nil || len(changes)+len(s.Requests()) > 0 {
		t.Errorf("an offline build has changed %q or used the mirror (%v)", changes, err)
	}
	changes, err := install(renew)
	diff := cmp.Diff([]string{"add package app 2 (root)", "drop package app 1 (root)"}, changes)
	if err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestAskingForTheOtherSuiteReplacesAPin(t *testing.T) {
	s := newSite(t, pkg{Name: "linux"}, pkg{Name: "linux", Version: "2", Suite: backports})
	s.expect("linux=1", "linux")
	s.expect("linux=2", "linux/backports")
	s.expect("linux=1", "linux")
}

func TestIndexesComeByHashWhereTheyCan(t *testing.T) {
	for _, gone := range []string{"Packages.xz", "by-hash"} {
		s := newSite(t, pkg{Name: "a"})
		s.Alter(gone, func([]byte) []byte { return nil })
		s.expect("a=1", "a")
	}
}

func flipLast(data []byte) []byte {
	data[len(data)-1] ^= 1
	return data
}

func TestFaultsLeaveCacheAndLockIntact(t *testing.T) {
	good := []pkg{{Name: "base"}, {Name: "extra", Files: []debFile{regularFile("./x", 0o644, "x")}}}
	withFile := func(f debFile) func(*site) {
		return func(s *site) { s.Publish(good[0], pkg{Name: "extra", Files: []debFile{f}}) }
	}
	for name, test := range map[string]struct {
		fault func(*site)
		want  string
	}{
		"unknown package": {func(s *site) {
			s.Publish(good[0], pkg{Name: "extras"})
		}, `no package "extra" in Debian 13 for amd64; did you mean "extras"?`},
		"wrong hash": {func(s *site) { s.Alter("pool/extra", flipLast) }, "extra_1_all.deb: its SHA-256 is"},
		"longer package": {func(s *site) {
			s.Alter("pool/extra", func(b []byte) []byte { return append(b, 0) })
		}, "larger than the expected"},
		"changed index": {func(s *site) {
			s.Publish(append(good, pkg{Name: "new"})...)
			s.Alter("trixie/main/binary-amd64", flipLast)
		}, "its SHA-256 is"},
		"changed release": {func(s *site) {
			s.Alter("security/InRelease", func(b []byte) []byte {
				return bytes.Replace(b, []byte("09 Aug"), []byte("10 Aug"), 1)
			})
		}, "trixie-security/InRelease: it has no good signature"},
		"another's key": {func(s *site) { s.Keyring = nil }, "trixie/InRelease: it has no good signature"},
		"login page": {func(s *site) {
			s.Alter("InRelease", func([]byte) []byte { return []byte("<html>") })
		}, "it is not a signed Release file"},
		"another suite": {func(s *site) {
			var other []byte
			s.Alter("updates/InRelease", func(b []byte) []byte { other = b; return b })
			s.Alter("security/InRelease", func([]byte) []byte { return other })
		}, `it describes "trixie-updates", not trixie-security`},
		"climbing entry": {
			withFile(regularFile("./usr/../../evil", 0o644, "x")),
			`package extra 1: its entry "./usr/../../evil" climbs out of the root`,
		},
		"hard link out": {
			withFile(debFile{Header: tar.Header{Typeflag: tar.TypeLink, Name: "./x", Linkname: "../etc/shadow"}}),
			"no file of the package",
		},
		"device": {
			withFile(debFile{Header: tar.Header{Typeflag: tar.TypeChar, Name: "./x"}}),
			"is no file, folder or link",
		},
		"unreachable": {func(s *site) {
			gone := httptest.NewServer(nil)
			gone.Close()
			s.Mirrors = map[string]string{"debian": gone.URL}
		}, "is unreachable"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, good...)
			s.expect("base=1", "base")
			before, mirrors, keyring := s.files(), s.Mirrors, s.Keyring
			test.fault(s)
			_, err := s.install("base", "extra")
			wantError(t, err, test.want)
			after := s.files()
			for path, content := range before {
				if after[path] != content {
					t.Errorf("%s has changed", path)
				}
			}
			for path := range after {
				if strings.Contains(path, ".part") {
					t.Errorf("%s is left behind", path)
				}
			}
			s.Mirrors, s.Keyring = mirrors, keyring
			s.Publish(good...)
			s.expect("base=1 extra=1", "base", "extra")
		})
	}
}

// files returns the contents of the cache and the lock file.
func (s *site) files() map[string]string {
	files := map[string]string{}
	for _, root := range []string{s.cacheDir, s.lockFile} {
		err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			var data []byte
			if err == nil && !entry.IsDir() {
				data, err = os.ReadFile(path)
			}
			files[path] = string(data)
			return err
		})
		if err != nil {
			s.t.Fatal(err)
		}
	}
	return files
}

func TestTextAroundTheSignatureIsIgnored(t *testing.T) {
	s := newSite(t, pkg{Name: "a"})
	s.Alter("InRelease", func(b []byte) []byte {
		return slices.Concat([]byte("Codename: forged\nSHA256:\n"), b, []byte("\nCodename: forged\n"))
	})
	s.expect("a=1", "a")
}

func TestEmbeddedKeysAreDebians(t *testing.T) {
	keys, err := openpgp.ReadKeyRing(bytes.NewReader(archiveKeys))
	if err != nil || len(keys) != 6 {
		t.Fatalf("there are %d keys: %v", len(keys), err)
	}
	// The keys that sign trixie, trixie-security and the stable release.
	for _, id := range []uint64{0x78DBA3BC47EF2265, 0x8E9F831205B4BA95, 0x762F67A0B2C39DE4} {
		if len(keys.KeysById(id)) != 1 {
			t.Errorf("key %X is missing", id)
		}
	}
}
