//go:build linux

package host

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
)

// Client returns an HTTP client that follows the config's proxies and CA certificates. Go's default
// client reads both only once, which may be before the config is applied.
func (h *Host) Client() *http.Client {
	return &http.Client{Transport: freshTransport{h}, Timeout: time.Minute}
}

type freshTransport struct{ host *Host }

func (t freshTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	transport := &http.Transport{Proxy: t.host.proxy, DisableKeepAlives: true}
	if request.URL.Scheme == "https" {
		roots := x509.NewCertPool()
		bundle, _ := os.ReadFile(t.host.path("/etc/ssl/certs/ca-certificates.crt")) // without it, nothing is trusted
		roots.AppendCertsFromPEM(bundle)
		transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	}
	return transport.RoundTrip(request)
}

func (h *Host) proxy(request *http.Request) (*url.URL, error) {
	environment := h.environment.Load()
	if environment == nil {
		return nil, nil
	}
	get := func(name string) string { return cmp.Or((*environment)[name], (*environment)[strings.ToLower(name)]) }
	config := httpproxy.Config{HTTPProxy: get("HTTP_PROXY"), HTTPSProxy: get("HTTPS_PROXY"), NoProxy: get("NO_PROXY")}
	return config.ProxyFunc()(request.URL)
}
