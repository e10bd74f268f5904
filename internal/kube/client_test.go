package kube

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve returns a client of a server that asks for a certificate. Its kubeconfig holds the CA as
// the admin's does, and names the rest by file as the kubelet's does.
func serve(t *testing.T, handler http.HandlerFunc) *Client { return serveFrom(t, t.TempDir(), handler) }

func serveFrom(t *testing.T, dir string, handler http.HandlerFunc) *Client {
	t.Helper()
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.StartTLS()
	t.Cleanup(server.Close)
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	must(t, err)
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	for name, data := range map[string][]byte{
		"client.crt": cert,
		"client.key": pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
		"config": fmt.Appendf(nil, "clusters: [{cluster: {server: %q, certificate-authority-data: %s}}]\n"+
			"users: [{user: {client-certificate: %q, client-key: client.key}}]",
			server.URL, base64.StdEncoding.EncodeToString(cert), filepath.Join(dir, "client.crt")),
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	client, err := Open(filepath.Join(dir, "config"))
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

func TestRefusals(t *testing.T) {
	client := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz" {
			http.Error(w, "[+]ping ok\n[-]etcd failed\nreadyz check failed", http.StatusInternalServerError)
		} else {
			http.Error(w, `{"kind": "Status", "message": "no such node"}`, http.StatusNotFound)
		}
	})
	if err := client.Ready(t.Context()); err == nil ||
		!strings.HasSuffix(err.Error(), "500: [-]etcd failed; readyz check failed") {
		t.Errorf("Ready gave %v", err)
	}
	if _, err := client.Node(t.Context(), "a"); !IsNotFound(err) || !strings.HasSuffix(err.Error(), ": no such node") {
		t.Errorf("Node gave %v", err)
	}
}

func TestNode(t *testing.T) {
	patches := make(chan string, 3)
	client := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); r.Method == http.MethodPatch {
			patches <- string(body)
		}
		fmt.Fprint(w, `{"metadata": {"name": "a", "resourceVersion": "7"}, "status": {"conditions": [
			{"type": "DiskPressure", "status": "True"}, {"type": "Ready", "status": "False", "message": "no CNI"}]}}`)
	})
	node, err := client.Node(t.Context(), "a")
	must(t, err)
	if ready, message := node.Ready(); ready || message != "no CNI" {
		t.Errorf("Ready gave %t, %q", ready, message)
	}
	must(t, client.SetLabels(t.Context(), "a", nil))
	must(t, client.SetLabels(t.Context(), "a", map[string]*string{"new": new("1"), "old": nil}))
	must(t, client.SetTaints(t.Context(), node, []Taint{{Key: "k", Effect: "NoSchedule"}}))
	for _, want := range []string{
		`{"metadata":{"labels":{"new":"1","old":null}}}`,
		`{"metadata":{"resourceVersion":"7"},"spec":{"taints":[{"key":"k","effect":"NoSchedule"}]}}`,
	} {
		if got := <-patches; got != want {
			t.Errorf("got patch %s, want %s", got, want)
		}
	}
}

func TestRenewedCertificateIsUsed(t *testing.T) {
	dir := t.TempDir()
	client := serveFrom(t, dir, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `"%s %s"`, r.Proto, r.TLS.PeerCertificates[0].Subject.CommonName)
	})
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "renewed"}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	must(t, os.WriteFile(dir+"/client.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	must(t, os.WriteFile(dir+"/client.key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	var seen string
	if err := client.Get(t.Context(), "/", &seen); err != nil || seen != "HTTP/2.0 renewed" {
		t.Errorf("the server saw %q, %v", seen, err)
	}
}

func TestDamagedKubeconfigShowsNoKey(t *testing.T) {
	for _, text := range []string{"", "users: hunter2", "clusters: [{}]\nusers: [{user: {client-key-data: hunter2}}]"} {
		if _, err := Parse("k3s.yaml", []byte(text), nil); err == nil || strings.Contains(err.Error(), "hunter2") ||
			!strings.Contains(err.Error(), "k3s.yaml") {
			t.Errorf("%q gave %v", text, err)
		}
	}
}
