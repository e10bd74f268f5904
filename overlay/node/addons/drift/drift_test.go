package drift

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"kiln/internal/kube"
	"kiln/internal/wait"
	"kiln/overlay/node/addons/addonstest"
)

const configMap = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": "default"}}`

// api serves one ConfigMap. What a real server makes of an edit is for the scenarios of package addons.
type api struct {
	// changes go to the watch, which ends when they are closed.
	changes chan string
	gone    atomic.Bool
	reads   atomic.Int32
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.URL.Path == "/api/v1":
		fmt.Fprint(w, `{"resources": [{"name": "configmaps", "kind": "ConfigMap", "namespaced": true}]}`)
	case r.URL.Query().Has("watch"):
		for change := range a.changes {
			fmt.Fprintf(w, `{"type": %q, "object": %s}`, change, configMap)
			w.(http.Flusher).Flush()
		}
	case a.gone.Load():
		http.NotFound(w, r)
	default:
		a.reads.Add(1)
		fmt.Fprint(w, configMap)
	}
}

func (a *api) client(t *testing.T) *kube.Client {
	server := httptest.NewTLSServer(a)
	t.Cleanup(server.Close)
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	addonstest.Must(t, err)
	encode := func(kind string, der []byte) string {
		return base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	const text = "clusters: [{cluster: {server: %[1]q, certificate-authority-data: %[2]q}}]\n" +
		"users: [{user: {client-certificate-data: %[2]q, client-key-data: %[3]q}}]"
	certificate := encode("CERTIFICATE", server.Certificate().Raw)
	client, err := kube.Parse("config", fmt.Appendf(nil, text, server.URL, certificate, encode("PRIVATE KEY", key)), nil)
	addonstest.Must(t, err)
	return client
}

func TestAGuardAsksOnlyForWhatItsWatchCannotVouchFor(t *testing.T) {
	a, changed, followers := &api{changes: make(chan string, 1)}, wait.NewSignal(), new(sync.WaitGroup)
	g, endWatch := NewGuard(a.client(t), "addon", changed, followers), sync.OnceFunc(func() { close(a.changes) })
	t.Cleanup(followers.Wait)
	defer endWatch()
	addonstest.Must(t, g.Load([]byte(configMap)))
	expect := func(want string, asks bool) {
		t.Helper()
		found := g.Inspect(t.Context(), func(string) error { return nil })
		if asked := a.reads.Swap(0) > 0; strings.Join(found.Changes, "") != want || found.Incomplete || asked != asks {
			t.Fatalf("found %+v (the object was read: %t), want %q", found, asked, want)
		}
	}
	woken := func() {
		t.Helper()
		select {
		case <-changed:
		case <-time.After(20 * time.Second):
			t.Fatal("the guard has woken nobody")
		}
	}
	expect("", true)
	a.changes <- "ADDED"
	woken()
	expect("", false)

	a.gone.Store(true)
	a.changes <- "DELETED"
	woken()
	expect("ConfigMap default/a was deleted", false)

	a.gone.Store(false)
	a.changes <- "ADDED"
	woken()
	expect("", true)
	expect("", false)
	endWatch()
	woken()
	expect("", true)
}
