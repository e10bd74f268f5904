package debian

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"testing"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
)

// testMirror is a running mirror of Debian 13's suites for amd64 and arm64.
type testMirror struct {
	// Mirrors and Keyring are for the fields of Archive with those names.
	Mirrors map[string]string
	Keyring []byte

	t   testing.TB
	key *openpgp.Entity

	mu       sync.Mutex
	files    map[string][]byte
	requests []string
}

// newMirror starts a mirror of the packages, which stops with the test.
func newMirror(t testing.TB, packages ...pkg) *testMirror {
	t.Helper()
	key, err := openpgp.NewEntity("test archive", "", "", &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA})
	must(t, err)
	var keyring bytes.Buffer
	must(t, key.Serialize(&keyring))
	m := &testMirror{Keyring: keyring.Bytes(), t: t, key: key, files: map[string][]byte{}}
	m.Publish(packages...)
	server := httptest.NewServer(http.HandlerFunc(m.serve))
	t.Cleanup(server.Close)
	m.Mirrors = map[string]string{"debian": server.URL + "/debian", "debian-security": server.URL + "/debian-security"}
	return m
}

func (m *testMirror) serve(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	m.requests = append(m.requests, r.URL.Path)
	data, ok := m.files[r.URL.Path]
	m.mu.Unlock()
	if !ok {
		http.NotFound(w, r)
		return
	}
	_, _ = w.Write(data) // the client may have given up
}

// Requests returns the paths that were asked for since the last call.
func (m *testMirror) Requests() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	requests := m.requests
	m.requests = nil
	return requests
}

// Alter passes each file whose path contains part through change, which returns nil to remove it.
func (m *testMirror) Alter(part string, change func([]byte) []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, data := range m.files {
		if !strings.Contains(name, part) {
			continue
		}
		if m.files[name] = change(bytes.Clone(data)); m.files[name] == nil {
			delete(m.files, name)
		}
	}
}

// Publish replaces the indexes. The files of earlier packages stay in the pool.
func (m *testMirror) Publish(packages ...pkg) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, suite := range []string{"trixie", "trixie-updates", "trixie-security", "trixie-backports"} {
		root := "/debian/"
		if suite == "trixie-security" {
			root = "/debian-security/"
		}
		lists := map[string]string{}
		for _, p := range packages {
			if cmp.Or(p.Suite, "trixie") == suite {
				m.addPackage(root, p, lists)
			}
		}
		m.addSuite(root+"dists/"+suite+"/", suite, lists)
	}
}

var architectures = []string{"amd64", "arm64"}

func listName(component, arch string) string { return component + "/binary-" + arch + "/Packages.xz" }

func (m *testMirror) addPackage(root string, p pkg, lists map[string]string) {
	p.Version, p.Arch, p.Component = cmp.Or(p.Version, "1"), cmp.Or(p.Arch, "all"), cmp.Or(p.Component, "main")
	file, deb := fmt.Sprintf("pool/%s_%s_%s.deb", p.Name, p.Version, p.Arch), p.deb(m.t)
	m.files[root+file] = deb
	for _, arch := range architectures {
		if p.Arch == arch || p.Arch == "all" {
			lists[listName(p.Component, arch)] += fmt.Sprintf("%sFilename: %s\nSize: %d\nSHA256: %x\n\n",
				p.control(), file, len(deb), sha256.Sum256(deb))
		}
	}
}

func (m *testMirror) addSuite(dir, suite string, lists map[string]string) {
	release := "Codename: " + suite + "\nDate: Sat, 09 Aug 2025 12:00:00 UTC\nAcquire-By-Hash: yes\nSHA256:\n"
	for _, component := range []string{"main", "non-free-firmware"} {
		for _, arch := range architectures {
			name := listName(component, arch)
			list := compress(m.t, ".xz", []byte(lists[name]))
			sum := fmt.Sprintf("%x", sha256.Sum256(list))
			m.files[dir+name], m.files[dir+path.Dir(name)+"/by-hash/SHA256/"+sum] = list, list
			release += fmt.Sprintf(" %s %d %s\n", sum, len(list), name)
		}
	}
	var signed bytes.Buffer
	w, err := clearsign.Encode(&signed, m.key.PrivateKey, nil)
	must(m.t, err)
	_, err = w.Write([]byte(release))
	must(m.t, cmp.Or(err, w.Close()))
	m.files[dir+"InRelease"] = signed.Bytes()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
