//go:build linux

package health

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"kiln/k3s"
	"kiln/overlay/node/backup"
	"kiln/overlay/node/report"
)

// etcdLimit leaves time for the API. A member that starts without a quorum takes connections and never answers.
const etcdLimit = 3 * time.Second

// upMetric matches the lines that name this member, or one that it is connected to.
var upMetric = regexp.MustCompile(`^etcd_(?:server_id\{server_id|network_active_peers\{.*Remote)="(\w+)"\} [1-9]`)

// checkEtcd asks etcd itself, as the API and k3s's own list of members both need a quorum.
func (c *check) checkEtcd(ctx context.Context) {
	// A server that once ran etcd keeps it, whatever its settings say.
	if _, err := os.Stat(c.Root + c.Config.EtcdMemberDir()); err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, etcdLimit)
	defer cancel()
	quorum, up, err := c.etcdMetrics(ctx)
	if err != nil {
		return // k3s is down, or its API says what is wrong
	}
	members, err := c.etcdMembers(ctx, up)
	c.Etcd = &report.Etcd{Quorum: quorum, Members: members}
	var down []string
	for _, m := range members {
		if !m.Up {
			down = append(down, m.Name)
		}
	}
	switch names := strings.Join(down, ", "); {
	case !quorum:
		c.errorf("etcd has no quorum; start %s, or run kiln restore if they are lost", cmp.Or(names, "the other servers"))
	case len(down) > 0:
		c.warnf("etcd cannot reach %s; start each, or take it out with kiln remove", names)
	case err != nil && c.Running:
		c.warnf("etcd does not list its members (%s); see journalctl -u %s", cause(err), c.unit())
	}
}

// etcdMetrics returns whether there is a leader, and the hexadecimal IDs of the members that are up.
func (c *check) etcdMetrics(ctx context.Context) (quorum bool, up map[string]bool, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, k3s.EtcdMetrics, nil)
	if err != nil {
		return false, nil, err
	}
	transport := &http.Transport{DialContext: c.dial, DisableKeepAlives: true, DisableCompression: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return false, nil, err
	}
	defer response.Body.Close()
	up = map[string]bool{}
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		quorum = quorum || string(lines.Bytes()) == "etcd_server_has_leader 1"
		if match := upMetric.FindSubmatch(lines.Bytes()); match != nil {
			up[string(match[1])] = true
		}
	}
	if len(up) == 0 { // a page that does not name this member says nothing of a leader either
		return false, nil, errors.New(response.Status)
	}
	return quorum, up, lines.Err()
}

func (c *check) etcdMembers(ctx context.Context, up map[string]bool) ([]report.Member, error) {
	members := []report.Member{}
	body, err := backup.CallEtcd(ctx, c.Root, c.Config, c.dial, "/v3/cluster/member/list", "{}")
	if err != nil {
		return members, err
	}
	defer body.Close()
	var list struct {
		Members []struct {
			ID        uint64 `json:"ID,string"`
			Name      string
			PeerURLs  []string
			IsLearner bool
		}
	}
	err = json.NewDecoder(body).Decode(&list)
	for _, m := range list.Members {
		name := cmp.Or(k3s.MemberNode(m.Name), strings.Join(m.PeerURLs, " "))
		members = append(members, report.Member{Name: name, Learner: m.IsLearner, Up: up[strconv.FormatUint(m.ID, 16)]})
	}
	slices.SortFunc(members, func(a, b report.Member) int { return strings.Compare(a.Name, b.Name) })
	return members, err
}
