package kube

import (
	"context"
	"net/url"
	"slices"
	"time"
)

// Node is the part of a Node object that kiln reads.
type Node struct {
	Meta `json:"metadata"`
	Spec struct {
		Taints []Taint `json:"taints"`
	} `json:"spec"`
	Status struct {
		Conditions []Condition `json:"conditions"`
		NodeInfo   struct {
			BootID string `json:"bootID"`
		} `json:"nodeInfo"`
	} `json:"status"`
}

// Taint keeps pods off a node.
type Taint struct {
	Key       string `json:"key"`
	Value     string `json:"value,omitempty"`
	Effect    string `json:"effect"`
	TimeAdded string `json:"timeAdded,omitempty"`
}

// Ready reports whether the node is Ready, and the kubelet's words about that.
func (n *Node) Ready() (ready bool, message string) {
	for _, c := range n.Status.Conditions {
		if c.Type == "Ready" {
			return c.Status == "True", c.Message
		}
	}
	return false, "the kubelet has not reported yet"
}

func nodePath(name string) string { return "/api/v1/nodes/" + url.PathEscape(name) }

// Node returns a Node.
func (c *Client) Node(ctx context.Context, name string) (*Node, error) {
	var node Node
	if err := c.Get(ctx, nodePath(name), &node); err != nil {
		return nil, err
	}
	return &node, nil
}

// SetLabels sets labels on a Node, and removes those whose value is nil.
func (c *Client) SetLabels(ctx context.Context, name string, labels map[string]*string) error {
	if len(labels) == 0 {
		return nil // a null in the patch would remove them all
	}
	return c.Patch(ctx, nodePath(name), MergePatch, map[string]any{"metadata": map[string]any{"labels": labels}}, nil)
}

// SetMeta sets labels and annotations on a Node, and leaves its others.
func (c *Client) SetMeta(ctx context.Context, name string, meta Meta) error {
	return c.Patch(ctx, nodePath(name), MergePatch, map[string]Meta{"metadata": meta}, nil)
}

// SetTaints replaces all of a Node's taints. It is refused with 409 if the Node has changed since
// it was read, and with 403 to a kubelet's credentials.
func (c *Client) SetTaints(ctx context.Context, node *Node, taints []Taint) error {
	patch := map[string]any{
		"metadata": Meta{ResourceVersion: node.ResourceVersion},
		"spec":     map[string]any{"taints": taints},
	}
	return c.Patch(ctx, nodePath(node.Name), MergePatch, patch, nil)
}

// RenewReady sets the heartbeat of a Node that has been reported Ready since a time, and reports whether it has.
// A Node that cannot be read has not. The error is that of the patch.
func (c *Client) RenewReady(ctx context.Context, name string, since time.Time) (bool, error) {
	node, err := c.Node(ctx, name)
	isPresent := func(c Condition) bool { return c.IsReady() && c.Heartbeat.After(since) }
	if err != nil || !slices.ContainsFunc(node.Status.Conditions, isPresent) {
		return false, nil //nolint:nilerr // the API is not up for most of a start
	}
	ready := map[string]string{"type": "Ready", "lastHeartbeatTime": time.Now().UTC().Format(time.RFC3339)}
	patch := map[string]any{"status": map[string]any{"conditions": []any{ready}}}
	err = c.Patch(ctx, nodePath(name)+"/status", StrategicPatch, patch, nil)
	return err == nil, err
}
