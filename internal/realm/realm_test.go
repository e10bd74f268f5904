package realm

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

func TestTokenServiceOnAnotherPort(t *testing.T) {
	tokens := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, _, _ := r.BasicAuth()
		fmt.Fprintf(w, `{"token": "%s %s %s %s"}`, r.URL.Path, user, r.FormValue("site"), r.FormValue("scope"))
	}))
	defer tokens.Close()
	list := func(realm string, transport http.RoundTripper) error {
		registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "Bearer /jwt/auth ops lab repository:app:pull" {
				w.Header().Set("WWW-Authenticate", `Bearer realm="`+realm+`/jwt/auth?site=lab",service="registry"`)
				w.WriteHeader(http.StatusUnauthorized)
			}
			fmt.Fprint(w, `{"tags": []}`)
		}))
		defer registry.Close()
		repo, err := name.NewRepository(registry.Listener.Addr().String() + "/app")
		if err == nil {
			_, err = remote.List(repo, remote.WithTransport(transport), remote.WithAuth(&authn.Basic{
				Username: "ops", Password: "x",
			}))
		}
		return err
	}
	if err := list(tokens.URL, http.DefaultTransport); err == nil {
		t.Error("the library now takes another port by itself, so this package can go")
	}
	if err := list(tokens.URL, Transport{http.DefaultTransport}); err != nil {
		t.Error(err)
	}
	elsewhere := strings.Replace(tokens.URL, "127.0.0.1", "127.0.0.2", 1)
	if err := list(elsewhere, Transport{http.DefaultTransport}); err == nil || !strings.Contains(err.Error(), "private") {
		t.Errorf("a token service on another private address gives %v", err)
	}
}
