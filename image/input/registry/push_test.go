package registry

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"kiln/e2e/registrytest"
	"kiln/internal/progress"
	"kiln/internal/update"
)

type pushedManifest struct {
	Config            *v1.Descriptor
	Layers, Manifests []v1.Descriptor
}

func isCustom(d v1.Descriptor) bool {
	return !strings.HasPrefix(string(d.MediaType), "application/vnd.oci.image.")
}

// gitLabRefuses is the rule of GitLab's registry: it stores a layer of an unknown type as bytes.
func gitLabRefuses(m pushedManifest) bool { return m.Config != nil && isCustom(*m.Config) }

// oldQuayRefuses is the rule of Quay up to 3.10.
func oldQuayRefuses(m pushedManifest) bool {
	return gitLabRefuses(m) || slices.ContainsFunc(m.Layers, isCustom) ||
		slices.ContainsFunc(m.Manifests, func(d v1.Descriptor) bool { return d.Platform == nil })
}

func TestPushSuitsRegistriesThatListMediaTypes(t *testing.T) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	file := must(os.CreateTemp(t.TempDir(), ""))
	summary := update.Summary{Board: "rpi4", RootHash: strings.Repeat("1", 64), RootBlocks: 2}
	in := update.Input{Description: update.Description{Summary: summary, Arch: "arm64"}, Key: key}
	in.Root = bytes.NewReader(make([]byte, 8192))
	check(t, update.Write(t.Context(), file, in))
	check(t, file.Close())
	archive := must(update.OpenArchive(file.Name()))
	defer archive.Close()
	get := func(source update.Source) *update.Update {
		return must(must(update.Open(t.Context(), source)).Get(t.Context(), "rpi4"))
	}
	for name, refuses := range map[string]func(pushedManifest) bool{"GitLab": gitLabRefuses, "Quay": oldQuayRefuses} {
		server, forFirstRelease := registrytest.Start(t), false
		server.Break(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/manifests/") {
				var m pushedManifest
				text := must(io.ReadAll(r.Body))
				if json.Unmarshal(text, &m) != nil || refuses(m) {
					http.Error(w, `{"errors": [{"code": "MANIFEST_INVALID"}]}`, http.StatusBadRequest)
					return
				}
				r.Body = io.NopCloser(bytes.NewReader(text))
				forFirstRelease = forFirstRelease || bytes.Contains(text, []byte(`"application/vnd.kiln.signature.v1.ed25519"`))
			}
			next.ServeHTTP(w, r)
		})
		var said strings.Builder
		store, reference := Client{Progress: progress.New(&said)}, server.Host+"/os/edge:1"
		_, err := store.Push(t.Context(), reference, []*update.Update{get(archive)})
		check(t, err)
		check(t, get(must(store.Updates(t.Context(), reference))).Verify([]string{update.PublicHalf(key)}))
		warned := strings.Contains(said.String(), ".update file")
		if forFirstRelease != (name == "GitLab") || warned == forFirstRelease {
			t.Errorf("%s: old nodes find the signature: %t, and the push says %q", name, forFirstRelease, &said)
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
