//go:build linux

package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"time"

	"kiln/internal/kube"
	"kiln/k3s"
	"kiln/overlay/node/supervisor"
)

// Probe reports whether the API answers and, by a nil error, whether a server is Ready in this boot.
func Probe(ctx context.Context, setup *supervisor.Setup, bootID string) (reached bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	client, err := kube.Open(setup.Config.NodeKubeconfig())
	if err != nil {
		return false, errors.New("k3s has not joined its cluster")
	}
	defer client.Close()
	if err := client.Ready(ctx); err != nil {
		return false, fmt.Errorf("the API is not ready (%w)", err)
	}
	if setup.Config.Role != k3s.Server || !setup.Config.RunsKubelet() {
		return true, nil
	}
	node, err := client.Node(ctx, NodeName(setup))
	if err != nil {
		return true, err
	}
	// For a while after a reboot, the Node still shows what the last boot reported.
	if ready, message := node.Ready(); node.Status.NodeInfo.BootID != bootID {
		return true, errors.New("the kubelet has not reported since the reboot")
	} else if !ready {
		return true, fmt.Errorf("the node is not Ready (%s)", message)
	}
	return true, nil
}

// Datastore returns the folder of the datastore that k3s keeps on this node, or "", and whether it
// is sure that no other server shares that.
func Datastore(ctx context.Context, setup *supervisor.Setup) (dir string, alone bool) {
	config := setup.Config
	if kind := config.Datastore(); kind != k3s.SQLite && kind != k3s.Etcd {
		return "", false
	}
	dir = config.DatastoreDir()
	if _, err := os.Stat(config.EtcdMemberDir()); errors.Is(err, os.ErrNotExist) {
		return dir, true
	}
	var members kube.List[kube.Node]
	err := Get(ctx, setup, "/api/v1/nodes?labelSelector=node-role.kubernetes.io/etcd", &members)
	return dir, err == nil && len(members.Items) == 1
}

// Get reads a path of the API with the node's own credentials.
func Get(ctx context.Context, setup *supervisor.Setup, path string, out any) error {
	client, err := kube.Open(setup.Config.NodeKubeconfig())
	if err != nil {
		return err
	}
	defer client.Close()
	return client.Get(ctx, path, out)
}

// APIVersion returns the version of the API server that the node talks to, or "" if it does not answer.
func APIVersion(ctx context.Context, setup *supervisor.Setup) string {
	var version struct {
		GitVersion string `json:"gitVersion"`
	}
	_ = Get(ctx, setup, "/version", &version) // a node that is cut off may need an upgrade most
	return version.GitVersion
}

var (
	etcdServer  = regexp.MustCompile(`(?m)^etcd_server_version\{server_version="([^"]+)"\} 1$`)
	etcdCluster = regexp.MustCompile(`(?m)^etcd_cluster_version\{cluster_version="([^"]+)"\} 1$`)
)

// EtcdVersions returns the version of the node's etcd, and the one that the members have agreed on.
// Each is empty if there is no etcd, or it does not say.
func EtcdVersions(ctx context.Context) (own, agreed string) {
	text, _ := getLocal(ctx, k3s.EtcdMetrics, 10*time.Second)
	find := func(metric *regexp.Regexp) string { return string(append(metric.FindSubmatch(text), nil, nil)[1]) }
	return find(etcdServer), find(etcdCluster)
}

// kubeletAnswers matters because a server reports ready before it has started its kubelet.
func kubeletAnswers(ctx context.Context, config *k3s.Config) bool {
	if config.KubeletHealth() == "" {
		return true
	}
	_, ok := getLocal(ctx, config.KubeletHealth(), 15*time.Second)
	return ok
}

// getLocal returns as much of a page as has come, and whether its status is OK.
func getLocal(ctx context.Context, url string, limit time.Duration) (body []byte, ok bool) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, false
	}
	response, err := (&http.Client{Timeout: limit}).Do(request)
	if err != nil {
		return nil, false
	}
	defer response.Body.Close()
	body, _ = io.ReadAll(response.Body)
	return body, response.StatusCode == http.StatusOK
}
