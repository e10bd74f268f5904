//go:build linux

package service

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/internal/kube"
	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/k3s"
)

const labelsFile = layout.StateDir + "/marks.json"

// labelsAndTaints are those that the config has put on the Node. k3s adds labels at every start
// and never removes one, and it sets taints only when the node first registers.
type labelsAndTaints struct {
	Labels []string `json:"labels"` // keys
	Taints []string `json:"taints"` // key=value:effect
}

func configured(config *k3s.Config) labelsAndTaints {
	m := labelsAndTaints{Taints: config.Taints()}
	for _, label := range config.Labels() {
		key, _, _ := strings.Cut(label, "=")
		m.Labels = append(m.Labels, key)
	}
	return m
}

// recordLabels records what k3s is about to set.
func recordLabels(root string, config *k3s.Config) error {
	wanted := configured(config)
	var set *labelsAndTaints
	if err := store.Load(root+labelsFile, &set); err != nil {
		return err
	}
	if set == nil {
		set = &labelsAndTaints{Taints: wanted.Taints}
	}
	set.Labels = append(set.Labels, without(wanted.Labels, set.Labels)...)
	return store.Save(root+labelsFile, set)
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(item string) bool { return slices.Contains(some, item) })
}

// nodeEditor is the part of the API that syncLabels uses.
type nodeEditor interface {
	Node(ctx context.Context, name string) (*kube.Node, error)
	SetLabels(ctx context.Context, name string, labels map[string]*string) error
	SetTaints(ctx context.Context, node *kube.Node, taints []kube.Taint) error
}

// syncLabels carries the config's changes to the Node, and only those: a taint that an operator has
// removed stays away. For what this node may not do, it returns the command to run on a server.
func syncLabels(ctx context.Context, root string, api nodeEditor, name string, config *k3s.Config) (diag.List, error) {
	var set labelsAndTaints
	if err := store.Load(root+labelsFile, &set); err != nil {
		return nil, err
	}
	wanted := configured(config)
	labels := without(set.Labels, wanted.Labels)
	removed, added := without(set.Taints, wanted.Taints), without(wanted.Taints, set.Taints)
	if len(labels)+len(removed)+len(added) == 0 {
		return nil, nil
	}
	node, err := api.Node(ctx, name)
	if err != nil {
		return nil, err
	}
	var advice diag.List
	if taints, arguments := retaint(node.Spec.Taints, removed, added); len(arguments) > 0 {
		if err := api.SetTaints(ctx, node, taints); kube.HasCode(err, http.StatusForbidden) {
			advice.Warnf(diag.Pos{}, "only a server may change a node's taints; "+
				"run there: kubectl taint --overwrite node %s %s", name, strings.Join(arguments, " "))
		} else if err != nil {
			return nil, err
		}
	}
	for _, key := range labels {
		if _, present := node.Labels[key]; !present {
			continue
		}
		if err := api.SetLabels(ctx, name, map[string]*string{key: nil}); kube.HasCode(err, http.StatusForbidden) {
			advice.Warnf(diag.Pos{}, "only a server may remove this label; run there: kubectl label node %s %s-", name, key)
		} else if err != nil {
			return nil, err
		}
	}
	if len(advice) > 0 {
		return advice, nil
	}
	return nil, store.Save(root+labelsFile, wanted)
}

// retaint returns the new list of taints, and kubectl's arguments for the difference.
func retaint(taints []kube.Taint, removed, added []string) (result []kube.Taint, arguments []string) {
	result = slices.Clone(taints)
	find := func(t kube.Taint) int {
		return slices.IndexFunc(result, func(o kube.Taint) bool { return o.Key == t.Key && o.Effect == t.Effect })
	}
	for _, text := range added {
		t := parseTaint(text)
		if i := find(t); i < 0 {
			result, arguments = append(result, t), append(arguments, text)
		} else if result[i].Value != t.Value {
			result[i], arguments = t, append(arguments, text)
		}
	}
	for _, text := range removed {
		t := parseTaint(text)
		if i := find(t); i >= 0 && result[i].Value == t.Value {
			result, arguments = slices.Delete(result, i, i+1), append(arguments, t.Key+":"+t.Effect+"-")
		}
	}
	return result, arguments
}

func parseTaint(text string) kube.Taint {
	pair, effect, _ := strings.Cut(text, ":")
	key, value, _ := strings.Cut(pair, "=")
	return kube.Taint{Key: key, Value: value, Effect: effect}
}
