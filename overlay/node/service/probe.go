//go:build linux

package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"kiln/internal/kube"
	"kiln/k3s"
	"kiln/overlay/node/supervisor"
)

func kubeconfig(config *k3s.Config) string {
	if config.ServesAPI() {
		return config.DataDir() + "/server/cred/admin.kubeconfig"
	}
	return config.DataDir() + "/agent/kubelet.kubeconfig"
}

// Probe reports whether the API answers and, by a nil error, whether a server is Ready in this boot.
func Probe(ctx context.Context, setup *supervisor.Setup, bootID string) (reached bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	client, err := kube.Open(kubeconfig(setup.Config))
	if err != nil {
		return false, errors.New("k3s has not joined its cluster")
	}
	defer client.Close()
	if err := client.Ready(ctx); err != nil {
		return false, fmt.Errorf("the API is not ready (%w)", err)
	}
	if setup.Config.Role != k3s.Server || setup.Config.Bool("disable-agent") {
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
	if config.Role != k3s.Server || config.Value("datastore-endpoint") != "" || config.Bool("disable-etcd") {
		return "", false
	}
	dir = filepath.Join(config.DataDir(), "server/db")
	if _, err := os.Stat(dir + "/etcd/member"); errors.Is(err, os.ErrNotExist) {
		return dir, true
	}
	var members kube.List[kube.Node]
	err := Get(ctx, setup, "/api/v1/nodes?labelSelector=node-role.kubernetes.io/etcd", &members)
	return dir, err == nil && len(members.Items) == 1
}

// Get reads a path of the API with the node's own credentials.
func Get(ctx context.Context, setup *supervisor.Setup, path string, out any) error {
	client, err := kube.Open(kubeconfig(setup.Config))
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
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost:2381/metrics", nil)
	if err != nil {
		return "", ""
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", ""
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // what has come is searched
	find := func(metric *regexp.Regexp) string { return string(append(metric.FindSubmatch(text), nil, nil)[1]) }
	return find(etcdServer), find(etcdCluster)
}

// Tokens returns the secrets that k3s has made for itself.
func Tokens(config *k3s.Config) (tokens []string) {
	dir := config.DataDir()
	for _, file := range []string{dir + "/server/token", dir + "/server/agent-token", "/etc/rancher/node/password", config.Value("token-file"), config.Value("agent-token-file")} {
		text, _ := os.ReadFile(file) // most nodes have only some
		token := strings.TrimSpace(string(text))
		tokens = append(tokens, token, token[strings.LastIndex(token, ":")+1:])
	}
	return tokens
}
