package fetch

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"kiln/image/input/cache"
	"kiln/internal/retry"
)

const content = "the whole file"

var contentSum = fmt.Sprintf("%x", sha256.Sum256([]byte(content)))

func newClient(t *testing.T) (client *Client, cached func() int) {
	t.Helper()
	dir := t.TempDir()
	c, err := cache.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	return &Client{Cache: c, Pause: time.Millisecond}, func() int {
		files, _ := filepath.Glob(filepath.Join(dir, "*", "blobs", "*"))
		return len(files)
	}
}

// serve answers with each handler in turn, and then keeps to the last.
func serve(t *testing.T, handlers ...http.HandlerFunc) (url string, calls *atomic.Int64) {
	calls = &atomic.Int64{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handlers[min(int(calls.Add(1)), len(handlers))-1](w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL, calls
}

func text(s string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, s) }
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

func cut(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Length", fmt.Sprint(len(content)))
	fmt.Fprint(w, content[:4])
	w.(http.Flusher).Flush()
}

func silent(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func stalled(w http.ResponseWriter, r *http.Request) {
	cut(w, r)
	silent(w, r)
}

func TestTemporaryFaultsAreTriedAgain(t *testing.T) {
	faults := map[string]http.HandlerFunc{
		"cut": cut, "silent": silent, "stalled": stalled, "503": status(503), "429": status(429),
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client, cached := newClient(t)
			client.Stall = 500 * time.Millisecond
			url, calls := serve(t, fault, text(content))
			blob, err := client.LimitedBlob(t.Context(), url, "", 1<<30)
			if err != nil || blob.SHA256 != contentSum || cached() != 1 {
				t.Fatalf("got %v, %v, with %d files in the cache", blob, err, cached())
			}
			before := calls.Load()
			_, err = client.LimitedBlob(t.Context(), url, strings.ToUpper(contentSum), 1<<30)
			if err != nil || calls.Load() != before {
				t.Errorf("the cache was passed over: %v", err)
			}
		})
	}
}

func TestLastingFaults(t *testing.T) {
	for _, test := range []struct {
		handler http.HandlerFunc
		calls   int64
		want    string
	}{
		{status(404), 1, "the server answers 404 Not Found"},
		{status(401), 1, "the server answers 401 Unauthorized"},
		{status(500), retry.DefaultTries, "the server answers 500 Internal Server Error"},
		{cut, retry.DefaultTries, "the connection was cut (unexpected EOF)"},
		{text("another file"), 1, "not the expected " + contentSum},
		{text(strings.Repeat("x", 101)), 1, "larger than the expected 100 B"},
		{text(strings.Repeat("x", 1<<20)), 1, "larger than the expected 100 B"},
	} {
		client, cached := newClient(t)
		url, calls := serve(t, test.handler)
		_, err := client.LimitedBlob(t.Context(), strings.Replace(url, "//", "//user:secret@", 1)+"/f?token=secret",
			contentSum, 100)
		if err == nil || !strings.HasPrefix(err.Error(), "cannot download "+url+"/f: ") ||
			!strings.HasSuffix(err.Error(), test.want) {
			t.Errorf("got %v, want %s", err, test.want)
		}
		if calls.Load() != test.calls || cached() != 0 || errors.Is(err, ErrNotFound) != strings.Contains(test.want, "404") {
			t.Errorf("%v after %d calls, with %d files in the cache", err, calls.Load(), cached())
		}
	}
}

func TestCredentialsAreSentAndNeverShown(t *testing.T) {
	client, _ := newClient(t)
	url, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		w.Header().Set("Content-Encoding", "gzip") // as some servers say of a .tgz
		fmt.Fprint(w, password)
	})
	got, err := client.Bytes(t.Context(), strings.Replace(url, "//", "//user:secret@", 1), 100)
	if err != nil || string(got) != "secret" {
		t.Errorf("got %q, %v", got, err)
	}
	gone := httptest.NewServer(nil)
	gone.Close()
	host := gone.Listener.Addr().String()
	for address, want := range map[string]string{
		"http://secret:secret@" + host + "/a?secret": host + " is unreachable",
		"http://u:secret/%secret@" + host:            "not a valid http or https URL",
		"u:secret@" + host:                           "not a valid http or https URL",
		"http://" + host + "/a@v1":                   host + "/a@v1: ",
	} {
		_, err := client.Bytes(t.Context(), address, 100)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gives %v", address, err)
		}
	}
}

func TestInterruption(t *testing.T) {
	client, cached := newClient(t)
	ctx, cancel := context.WithCancel(t.Context())
	url, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
		cut(w, r)
		cancel()
		silent(w, r)
	})
	if _, err := client.LimitedBlob(ctx, url, "", 1<<30); !errors.Is(err, context.Canceled) || cached() != 0 {
		t.Errorf("got %v, with %d files in the cache", err, cached())
	}
}

// Go reads the proxy settings once, so this runs in a process of its own.
func TestProxy(t *testing.T) {
	if os.Getenv("KILN_TEST_PROXIED") != "" {
		client, _ := newClient(t)
		if _, err := client.LimitedBlob(t.Context(), "http://mirror.invalid/f", contentSum, 1<<30); err != nil {
			t.Fatal(err)
		}
		return
	}
	proxy, calls := serve(t, text(content))
	cmd := exec.Command(os.Args[0], "-test.run=^TestProxy$")
	cmd.Env = []string{"KILN_TEST_PROXIED=1", "http_proxy=" + proxy, "TMPDIR=" + t.TempDir()}
	if out, err := cmd.CombinedOutput(); err != nil || calls.Load() != 1 {
		t.Errorf("the proxy had %d calls: %v\n%s", calls.Load(), err, out)
	}
}
