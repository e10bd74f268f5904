//go:build linux

package upgrade

import (
	"context"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"kiln/internal/fleet"
	"kiln/internal/kube"
	"kiln/internal/update"
)

// api serves one Node object.
type api struct {
	// changes go to the watch, and patches come from the node.
	changes, patches chan kube.Meta
	meta             kube.Meta
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodPatch {
		var patch struct{ Metadata kube.Meta }
		if json.NewDecoder(r.Body).Decode(&patch) == nil {
			a.patches <- patch.Metadata
		}
		return
	}
	for {
		w.(http.Flusher).Flush()
		select {
		case meta := <-a.changes:
			text, _ := json.Marshal(meta) // it fails only for other types
			fmt.Fprintf(w, `{"type": "MODIFIED", "object": {"metadata": %s}}`, text)
		case <-r.Context().Done():
			return
		}
	}
}

// follow has a node follow its object, and returns the function that stops it.
func (a *api) follow(t *testing.T, n *Node) (stop func()) {
	server := httptest.NewTLSServer(a)
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	must(t, err)
	encode := func(kind string, der []byte) string {
		return base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	const text = "clusters: [{cluster: {server: %[1]q, certificate-authority-data: %[2]q}}]\n" +
		"users: [{user: {client-certificate-data: %[2]q, client-key-data: %[3]q}}]"
	certificate := encode("CERTIFICATE", server.Certificate().Raw)
	client, err := kube.Parse("config", fmt.Appendf(nil, text, server.URL, certificate, encode("PRIVATE KEY", key)), nil)
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- NewMember(n).Follow(ctx, client, "edge", true) }()
	a.changes <- a.meta
	return func() {
		cancel()
		<-ended
		client.Close()
		server.Close()
	}
}

// await stores the node's patches until one has a text in its status.
func (a *api) await(t *testing.T, text string) *fleet.Status {
	t.Helper()
	for timeout := time.After(time.Minute); ; {
		select {
		case patch := <-a.patches:
			a.meta.Labels = patch.Labels
			maps.Copy(a.meta.Annotations, patch.Annotations)
			if strings.Contains(patch.Annotations[fleet.StatusAnnotation], text) {
				return fleet.Read[fleet.Status](patch.Annotations, fleet.StatusAnnotation)
			}
		case <-timeout:
			t.Fatalf("the node has not published %s, but %v", text, a.meta)
		}
	}
}

func asking(r fleet.Request) map[string]string {
	r.Format = fleet.Format
	text, _ := json.Marshal(r) // it fails only for other types
	return map[string]string{fleet.RequestAnnotation: string(text)}
}

func TestARolloutFromRequestToAnswer(t *testing.T) {
	m, n, images := series(t, uefi)
	a := &api{changes: make(chan kube.Meta), patches: make(chan kube.Meta, 16)}
	a.meta = kube.Meta{Name: "edge", Annotations: asking(fleet.Request{ID: "r1", Reference: "os:2"})}
	requests, staged := make(chan fleet.Request, 16), make(chan struct{})
	run := func(r fleet.Request) { requests <- r; <-staged }

	n.run = run
	stop := a.follow(t, n)
	status := a.await(t, `"version":"1.0.0"`)
	if !status.Server || status.BootID != n.BootID || status.Trial || a.meta.Labels["kiln/version"] != "1.0.0" {
		t.Errorf("the node has published %+v", a.meta)
	}
	request := <-requests
	m.prepare(n, images[1], Conditions{Request: request.ID})
	must(t, os.Remove(filepath.Join(n.RunDir, phaseName))) // as if that process had ended
	close(staged)
	a.await(t, `"phase":"rebooting"`)
	stop()

	n, _ = m.start()
	n.run = run
	stop = a.follow(t, n)
	if status = a.await(t, `"phase":"on trial"`); !status.Trial || status.Answer != nil {
		t.Errorf("on trial, the status is %+v", status)
	}
	// Only the node's own second look can find this.
	must(t, n.Commit())
	status = a.await(t, `"answer":{"request":"r1","image":"edge 2.0.0","result":"good"`)
	stop()
	if status.Trial || status.Phase != "" || a.meta.Labels["kiln/version"] != "2.0.0" {
		t.Errorf("after the trial, the node has published %+v", a.meta)
	}
	if request.Reference != "os:2" || len(requests) > 0 {
		t.Errorf("the node has begun %+v, and %d more", request, len(requests))
	}
}

func TestARequestIsBegunOnce(t *testing.T) {
	request := asking(fleet.Request{ID: "r1"})
	for name, c := range map[string]struct {
		annotations map[string]string
		record      Record
		want        int
	}{
		"new":            {request, Record{Answer: &fleet.Outcome{Request: "r0"}}, 1},
		"answered":       {request, Record{Answer: &fleet.Outcome{Request: "r1"}}, 0},
		"armed":          {request, Record{Trial: &Trial{Conditions: Conditions{Request: "r1"}}}, 0},
		"no ID":          {asking(fleet.Request{}), Record{}, 0},
		"a later format": {map[string]string{fleet.RequestAnnotation: `{"format": 2, "id": "r1"}`}, Record{}, 0},
		"damaged":        {map[string]string{fleet.RequestAnnotation: "{"}, Record{}, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			begun := make(chan fleet.Request, 2)
			m := NewMember(&Node{system: system{run: func(r fleet.Request) { begun <- r; <-t.Context().Done() }}})
			for range 2 {
				m.begin(kube.Meta{Annotations: c.annotations}, c.record, fleet.Status{})
			}
			if synctest.Wait(); len(begun) != c.want {
				t.Errorf("%s: %d upgrades are begun", name, len(begun))
			}
		})
	}
}

func TestOnlyTheSigningKeyAllowsAnOlderImage(t *testing.T) {
	foreign := ed25519.NewKeyFromSeed([]byte(strings.Repeat("x", ed25519.SeedSize)))
	status := fleet.Status{PublicKeys: []string{update.PublicHalf(testKey)}, BootID: "now"}
	for name, sign := range map[string]func(*fleet.Request){
		"permitted":    func(r *fleet.Request) { r.Sign(testKey, "edge", "now") },
		"no permit":    func(*fleet.Request) {},
		"another key":  func(r *fleet.Request) { r.Sign(foreign, "edge", "now") },
		"another node": func(r *fleet.Request) { r.Sign(testKey, "other", "now") },
		"a past boot":  func(r *fleet.Request) { r.Sign(testKey, "edge", "past") },
		"another name": func(r *fleet.Request) { r.Sign(testKey, "edge", "now"); r.Reference = "os:0" },
	} {
		request, begun := fleet.Request{ID: "a", Reference: "os:1", AllowOlder: true}, make(chan fleet.Request)
		sign(&request)
		m := NewMember(&Node{system: system{run: func(r fleet.Request) { begun <- r }}})
		m.begin(kube.Meta{Name: "edge", Annotations: asking(request)}, Record{}, status)
		if got := (<-begun).AllowOlder; got != (name == "permitted") {
			t.Errorf("%s: an older image is allowed: %t", name, got)
		}
	}
}
