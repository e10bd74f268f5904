package remove

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"kiln/cluster/desk"
	"kiln/k3s"
)

// askTimeout holds a login to the server too.
const askTimeout = 15 * time.Second

// etcd is reached through a server's SSH. k3s would remove a member along with its Node, but a server that
// died while it joined has none.
type etcd struct {
	server *desk.Node
	tls    *tls.Config
}

type member struct {
	ID                   string
	Name                 string
	PeerURLs, ClientURLs []string
	IsLearner            bool

	up bool
}

func (m member) String() string { return cmp.Or(k3s.MemberNode(m.Name), strings.Join(m.PeerURLs, " ")) }

// isAt reports whether the member was added for an address.
func (m member) isAt(address string) bool {
	return slices.ContainsFunc(m.PeerURLs, func(text string) bool {
		u, err := url.Parse(text)
		return err == nil && u.Hostname() == address
	})
}

func openEtcd(ctx context.Context, server *desk.Node, config *k3s.Config) (*etcd, error) {
	caFile, certFile, keyFile := config.EtcdClientFiles()
	ca, caErr := server.ReadFile(ctx, caFile)
	cert, certErr := server.ReadFile(ctx, certFile)
	key, keyErr := server.ReadFile(ctx, keyFile)
	pair, err := tls.X509KeyPair(cert, key)
	e := &etcd{server, &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{pair}}}
	e.tls.RootCAs.AppendCertsFromPEM(ca)
	return e, cmp.Or(caErr, certErr, keyErr, err)
}

func (e *etcd) call(ctx context.Context, api, body string, answer any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, k3s.EtcdGateway+"/v3/"+api, strings.NewReader(body))
	if err != nil {
		return err
	}
	transport := &http.Transport{DialContext: e.server.Conn.Dial, TLSClientConfig: e.tls, DisableKeepAlives: true}
	response, err := (&http.Client{Transport: transport, Timeout: askTimeout}).Do(request)
	if err != nil {
		return fmt.Errorf("etcd on %s does not answer: %w", e.server.Name, err)
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return json.NewDecoder(response.Body).Decode(answer)
	}
	var refusal struct{ Message string }
	_ = json.NewDecoder(response.Body).Decode(&refusal) // the status stands in
	return errors.New(cmp.Or(refusal.Message, response.Status))
}

// members needs no quorum.
func (e *etcd) members(ctx context.Context) ([]member, error) {
	var list struct{ Members []member }
	err := e.call(ctx, "cluster/member/list", "{}", &list)
	return list.Members, err
}

// survey returns the members, and finds out which of them the server reaches.
func (e *etcd) survey(ctx context.Context) ([]member, error) {
	members, err := e.members(ctx)
	var group sync.WaitGroup
	for i, m := range members {
		group.Go(func() {
			members[i].up = slices.ContainsFunc(m.ClientURLs, func(text string) bool { return e.answers(ctx, text) })
		})
	}
	group.Wait()
	return members, err
}

func (e *etcd) answers(ctx context.Context, clientURL string) bool {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	u, err := url.Parse(clientURL)
	if err != nil {
		return false
	}
	conn, err := e.server.Conn.Dial(ctx, "tcp", u.Host)
	if err != nil {
		return false
	}
	defer conn.Close()
	config := e.tls.Clone()
	config.ServerName, config.NextProtos = u.Hostname(), []string{"h2"}
	return tls.Client(conn, config).HandshakeContext(ctx) == nil
}

// checkQuorum says why the members for which leaves is true cannot go.
func checkQuorum(members []member, leaves func(member) bool) error {
	var up, all, upAfter, allAfter int
	var down []string
	for _, m := range members {
		switch {
		case m.IsLearner:
			continue
		case !leaves(m) && m.up:
			upAfter++
		case !leaves(m):
			down = append(down, m.String())
		}
		if all++; m.up {
			up++
		}
	}
	allAfter = upAfter + len(down)
	switch {
	case up <= all/2:
		return fmt.Errorf("etcd has no quorum, with %d of %d members up; bring the others back, or run kiln restore", up, all)
	case allAfter < all && upAfter <= allAfter/2:
		return fmt.Errorf("etcd would lose its quorum, with %d of %d members up; first bring back or remove %s",
			upAfter, allAfter, strings.Join(down, ", "))
	}
	return nil
}

// resign has the server's member hand the lead to another, if it has the lead.
func (e *etcd) resign(ctx context.Context, to member) error {
	var status struct {
		Leader string
		Header struct {
			Own string `json:"member_id"`
		}
	}
	if err := e.call(ctx, "maintenance/status", "{}", &status); err != nil || status.Leader != status.Header.Own {
		return err
	}
	return e.call(ctx, "maintenance/transfer-leadership", fmt.Sprintf(`{"targetID": %q}`, to.ID), new(any))
}

// remove takes out the members for which leaves is true.
func (e *etcd) remove(ctx context.Context, leaves func(member) bool) error {
	members, err := e.members(ctx)
	for _, m := range members {
		if leaves(m) {
			err = cmp.Or(err, e.call(ctx, "cluster/member/remove", fmt.Sprintf(`{"ID": %q}`, m.ID), new(any)))
		}
	}
	return err
}
