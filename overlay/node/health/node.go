//go:build linux

package health

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"strings"

	"kiln/internal/kube"
)

// checkAPI finds out whether the node is Ready. A server without a kubelet is, once its API is.
func (c *check) checkAPI(ctx context.Context) {
	c.PodsUnknown = c.Config.ServesAPI()
	if c.Etcd != nil && !c.Etcd.Quorum {
		c.Reason = "etcd has no quorum"
		return
	}
	client, err := c.open()
	if err != nil {
		c.notReady("k3s has no credentials", err.Error())
		return
	}
	defer client.Close()
	if c.Config.ServesAPI() || !c.Config.RunsKubelet() {
		if err := client.Ready(ctx); err != nil {
			c.apiFailed(err)
			return
		}
	}
	c.Ready, c.Reason = true, ""
	if c.Config.RunsKubelet() {
		c.checkNode(ctx, client)
	}
	if c.Config.ServesAPI() {
		err := c.checkPods(ctx, client)
		if c.PodsUnknown = err != nil; c.PodsUnknown {
			c.warnf("cannot count the addons' pods (%s); see kubectl get pods -A", cause(err))
		}
	}
}

func (c *check) open() (*kube.Client, error) {
	file := c.Root + c.Config.NodeKubeconfig()
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	return kube.Parse(file, text, c.dial)
}

func (c *check) notReady(reason, detail string) {
	c.Ready, c.Reason = false, reason
	c.errorf("%s (%s); see journalctl -u %s", reason, detail, c.unit())
}

func (c *check) apiFailed(err error) {
	if _, answered := errors.AsType[*kube.StatusError](err); answered {
		c.notReady("the API is not ready", err.Error())
	} else if c.Config.ServesAPI() {
		c.notReady("the API does not answer", cause(err))
	} else {
		c.Ready, c.Reason = false, "no server answers"
		c.errorf("no server answers (%s); check the servers, and the network between", cause(err))
	}
}

// cause leaves out the ports of a connection, which would make a new fault of each try.
func cause(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err
	}
	return err.Error()
}

func (c *check) checkNode(ctx context.Context, client *kube.Client) {
	node, err := client.Node(ctx, c.Node)
	if kube.IsNotFound(err) {
		c.Ready, c.Reason = false, "the cluster has no such Node"
		c.errorf("the cluster has no Node %s; if it was deleted, run: sudo systemctl restart %s", c.Node, c.unit())
		return
	} else if err != nil {
		c.apiFailed(err)
		return
	}
	switch ready, message := node.Ready(); {
	case node.Status.NodeInfo.BootID != c.read("/proc/sys/kernel/random/boot_id"):
		// For a while after a reboot, the Node still shows what the last boot reported.
		c.notReady("the kubelet has not reported", "the Node is from another boot")
	case !ready && strings.Contains(message, "NetworkPluginNotReady"):
		c.Ready, c.Reason = false, "no pod network"
		c.errorf("there is no pod network yet; without flannel install a CNI, or else see journalctl -u %s", c.unit())
	case !ready:
		c.Ready, c.Reason = false, message
		c.errorf("the node is not Ready (%s); see kubectl describe node %s", message, c.Node)
	}
	for _, condition := range node.Status.Conditions {
		if strings.HasSuffix(condition.Type, "Pressure") && condition.Status == "True" {
			c.warnf("the node is under %s, and evicts pods; see kubectl describe node %s", condition.Type, c.Node)
		}
	}
	if slices.ContainsFunc(node.Spec.Taints, func(t kube.Taint) bool { return t.Key == cordonTaint }) {
		c.warnf("the node is cordoned; to let pods on it, run: kubectl uncordon %s", c.Node)
	}
}

const cordonTaint = "node.kubernetes.io/unschedulable"
