package oci

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"

	"kiln/e2e/registrytest"
)

func TestGetPinsAndPicksThePlatform(t *testing.T) {
	server := registrytest.Start(t)
	pinned := server.Push("library/app:1", registrytest.Marked(t, "old"))
	store := newStore(t, server.URL)
	first := must(store.Get(t.Context(), "app:1", "amd64"))
	changes := strings.Join(store.Lock.Changes(true), "\n")
	if changes != "add image docker.io/library/app:1 "+pinned.String() {
		t.Errorf("the lock gains %q", changes)
	}
	server.Push("library/app:1", registrytest.Marked(t, "new"))
	if got := readBack(t, must(store.Get(t.Context(), "app:1", "arm64"))); got != "old arm64" {
		t.Errorf("after the tag moved, the image holds %q", got)
	}
	server.Close()
	again := must(store.Get(t.Context(), "docker.io/library/app:1", "amd64"))
	if again.Image != first.Image || readBack(t, again) != "old amd64" {
		t.Errorf("offline gave %v, online %v", again.Image, first.Image)
	}
}

func TestGetByDigestKeepsThatDigest(t *testing.T) {
	server := registrytest.Start(t)
	digest := server.Push("library/app:1", registrytest.Marked(t, "app"))
	image := must(newStore(t, server.URL).Get(t.Context(), "app:1@"+digest.String(), "arm64"))
	entry := indexEntry(t, image)
	if entry.Digest != digest || entry.Annotations[containerdName] != "docker.io/library/app:sha256-"+digest.Hex {
		t.Errorf("the archive's entry is %v, want a tagged %s", entry, digest)
	}
	if got := readBack(t, image); got != "app arm64" {
		t.Errorf("the image holds %q", got)
	}
}

func TestMirrorSpellings(t *testing.T) {
	server := registrytest.Start(t)
	server.Push("library/app:1", registrytest.Marked(t, "top"))
	server.Push("hub/library/app:1", registrytest.Marked(t, "below"))
	for mirror, want := range map[string]string{
		server.Host: "top", server.URL + "/": "top", server.URL + "/v2": "top", server.URL + "/hub/": "below",
		server.URL + "/v2/hub": "below",
	} {
		store := newStore(t, "")
		store.Mirrors = map[string]string{"registry-1.docker.io": mirror}
		if got := readBack(t, must(store.Get(t.Context(), "app:1", "amd64"))); got != want+" amd64" {
			t.Errorf("the mirror %s gave %q", mirror, got)
		}
	}
}

// often lets a fault hit the first n requests whose path has part in it.
func often(n int64, part string, fault registrytest.Fault) registrytest.Fault {
	var count atomic.Int64
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if strings.Contains(r.URL.Path, part) && count.Add(1) <= n {
			fault(w, r, server)
			return
		}
		server.ServeHTTP(w, r)
	}
}

func status(code int, header ...string) registrytest.Fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		if len(header) > 0 {
			w.Header().Set(header[0], header[1])
		}
		w.WriteHeader(code)
	}
}

// altered promises the whole answer, and sends what change makes of it.
func altered(change func([]byte) []byte) registrytest.Fault {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		answer := httptest.NewRecorder()
		server.ServeHTTP(answer, r)
		w.Header().Set("Content-Length", fmt.Sprint(answer.Body.Len()))
		_, _ = w.Write(change(answer.Body.Bytes()))
	}
}

func TestFaults(t *testing.T) {
	const always = 1000
	cut := altered(func(b []byte) []byte { return b[:len(b)/2] })
	for _, c := range []struct {
		name, image string
		fault       registrytest.Fault
		want        string
	}{
		{name: "missing tag", image: "app:2", want: "does not have it; check the name and the tag"},
		{name: "missing repository", image: "other:1", want: "does not have it"},
		{name: "index without the platform", image: "arm:1", want: "no build for linux/amd64, only for linux/arm64"},
		{name: "image of another platform", image: "arm:2", want: "no build for linux/amd64, only for linux/arm64"},
		{name: "kiln's own host", image: "kiln.local/app:1", want: "kiln.local is no registry"},
		{name: "passing rate limit", fault: often(3, "/manifests/", status(429))},
		{name: "lasting rate limit", fault: often(always, "/manifests/", status(429)), want: "rate limit"},
		{
			name: "rate limit for hours", fault: often(1, "/manifests/", status(429, "Retry-After", "21600")),
			want: "rate limit",
		},
		{name: "passing outage", fault: often(3, "/v2/", status(503))},
		{name: "lasting outage", fault: often(always, "/blobs/", status(502)), want: "502 Bad Gateway"},
		{name: "cut manifest", fault: often(2, "/manifests/", cut)},
		{name: "cut blob", fault: often(3, "/blobs/", cut)},
		{name: "always cut", fault: often(always, "/blobs/", cut), want: "was cut"},
		{name: "wrong bytes", fault: often(1, "/blobs/", altered(func(b []byte) []byte {
			b[0]++
			return b
		})), want: "checksum"},
	} {
		t.Run(c.name, func(t *testing.T) {
			server := registrytest.Start(t)
			arm := registrytest.Image(t, "arm64")
			server.Push("library/app:1", registrytest.Marked(t, "app"))
			server.Push("library/arm:1", registrytest.Index(t, arm))
			server.Push("library/arm:2", arm)
			if c.fault != nil {
				server.Break(c.fault)
				c.image = "app:1"
			}
			store := newStore(t, server.URL)
			image, err := store.Get(t.Context(), c.image, "amd64")
			if c.want != "" {
				wantError(t, err, c.want)
				wantError(t, err, "cannot pull "+c.image)
				server.Break(often(0, "", nil))
				image, err = store.Get(t.Context(), "app:1", "amd64")
			}
			check(t, err)
			if got := readBack(t, image); got != "app amd64" {
				t.Errorf("the image holds %q", got)
			}
		})
	}
}

func TestUnreachableAndUntrusted(t *testing.T) {
	server := registrytest.Start(t)
	_, err := newStore(t, "https://"+server.Host).Get(t.Context(), "app:1", "amd64")
	wantError(t, err, "speaks plain HTTP")

	server.Close()
	_, err = newStore(t, server.URL).Get(t.Context(), "app:1", "amd64")
	wantError(t, err, server.Host+" is unreachable")

	secure := httptest.NewTLSServer(http.NotFoundHandler())
	defer secure.Close()
	_, err = newStore(t, secure.URL).Get(t.Context(), "app:1", "amd64")
	wantError(t, err, "SSL_CERT_FILE")
}

func TestLogins(t *testing.T) {
	const helper = "#!/bin/sh\necho '{\"Username\": \"me\", \"Secret\": \"s3cret\"}'\n"
	for _, c := range []struct{ name, config, userinfo, want string }{
		{name: "none", config: `{}`, want: "wants a login"},
		{name: "stored", config: `{"auths": {"HOST": {"username": "me", "password": "s3cret"}}}`},
		{name: "helper", config: `{"credHelpers": {"HOST": "kilntest"}}`},
		{name: "in the mirror's URL", config: `{}`, userinfo: "me:s3cret@"},
		{name: "refused", config: `{}`, userinfo: "me:s3cret2@", want: "refuses the login"},
		{name: "missing helper", config: `{"credHelpers": {"HOST": "kilnabsent"}}`, want: "docker-credential-kilnabsent"},
	} {
		t.Run(c.name, func(t *testing.T) {
			server := registrytest.Start(t)
			server.Push("library/app:1", registrytest.Marked(t, "app"))
			server.Break(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				if user, password, _ := r.BasicAuth(); user != "me" || password != "s3cret" {
					status(401, "WWW-Authenticate", `Basic realm="test"`)(w, r, nil)
					return
				}
				next.ServeHTTP(w, r)
			})
			dir := os.Getenv("DOCKER_CONFIG")
			t.Setenv("PATH", dir)
			check(t, os.WriteFile(filepath.Join(dir, "docker-credential-kilntest"), []byte(helper), 0o755))
			check(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(strings.ReplaceAll(c.config, "HOST", server.Host)),
				0o600))
			_, err := newStore(t, "http://"+c.userinfo+server.Host).Get(t.Context(), "app:1", "amd64")
			if c.want == "" {
				check(t, err)
				return
			}
			if wantError(t, err, c.want); strings.Contains(err.Error(), "s3cret") {
				t.Errorf("the error shows the password: %v", err)
			}
		})
	}
}

func TestFilesAppliesWhiteouts(t *testing.T) {
	server := registrytest.Start(t)
	server.Push("library/app:1", registrytest.Image(t, "amd64",
		registrytest.Files{"bin/a": "old", "bin/gone": "x", "etc/x": "x", "bin/link": "-> a"},
		registrytest.Files{"bin/a": "new", "bin/.wh.gone": "", "etc/.wh..wh..opq": "", "etc/y": "y"}))
	files := must(newStore(t, server.URL).Files(t.Context(), "app:1", "amd64"))
	var paths []string
	for _, e := range files.Under("/") {
		paths = append(paths, e.Path)
	}
	got := strings.Join(paths, " ") + " " + string(must(files.ReadFile("/bin/link")))
	if got != "/bin /bin/a /bin/link /etc /etc/y new" {
		t.Errorf("got %q", got)
	}
}

func TestChart(t *testing.T) {
	server := registrytest.Start(t)
	for _, tag := range []string{"1.0.0", "1.2.0_up1", "2.0.0", "3.0.0-rc1"} {
		layer := static.NewLayer([]byte(tag), "application/vnd.cncf.helm.chart.content.v1.tar+gzip")
		server.Push("charts/web:"+tag, must(mutate.AppendLayers(empty.Image, layer)))
	}
	server.Push("charts/image:1.0.0", registrytest.Image(t, "amd64", registrytest.Files{"a": "a"}))
	store := newStore(t, server.URL)
	tags := map[string]string{"1.0.0": "1.0.0", "1.2.0+up1": "1.2.0_up1", "^1": "1.2.0_up1", "": "2.0.0"}
	for version, want := range tags {
		got := must(os.ReadFile(must(store.Chart(t.Context(), "oci://docker.io/charts/web", version)).Path))
		if string(got) != want {
			t.Errorf("version %q gave %s, want %s", version, got, want)
		}
	}
	_, err := store.Chart(t.Context(), "oci://docker.io/charts/web", "^4")
	wantError(t, err, "none of its 4 versions")
	_, err = store.Chart(t.Context(), "oci://docker.io/charts/image", "1.0.0")
	wantError(t, err, "not a Helm chart")
}
