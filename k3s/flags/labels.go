package flags

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"kiln/internal/diag"
)

const subdomain = `[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*`

var (
	labelPrefix = regexp.MustCompile(`^` + subdomain + `$`)
	labelWord   = regexp.MustCompile(`^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`)
)

const wordRule = "at most 63 letters, digits, dashes, dots and underscores, with a letter or digit at each end"

// kubeletLabels are the reserved keys that a kubelet may set on its own node.
var kubeletLabels = []string{
	"kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch",
	"topology.kubernetes.io/zone", "topology.kubernetes.io/region",
	"failure-domain.beta.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/region",
	"beta.kubernetes.io/instance-type", "beta.kubernetes.io/os", "beta.kubernetes.io/arch",
}

var taintEffects = []string{"NoSchedule", "PreferNoSchedule", "NoExecute"}

// Identity returns what makes two items of a list the same label or taint, so that the later replaces
// the earlier: a label's key, or a taint's key and effect. For other flags it is the whole value.
func (u Use) Identity() string {
	switch u.Flag.Name {
	case "node-label":
		key, _, _ := strings.Cut(u.Value, "=")
		return key
	case "node-taint":
		pair, effect, _ := strings.Cut(u.Value, ":")
		key, _, _ := strings.Cut(pair, "=")
		return key + ":" + effect
	}
	return u.Value
}

// checkLabels checks an item as the kubelet gets it, where commas part labels.
func checkLabels(item string) error {
	for label := range strings.SplitSeq(item, ",") {
		if label == "" {
			continue
		}
		key, value, _ := strings.Cut(label, "=")
		if err := CheckLabel(strings.TrimSpace(key), strings.TrimSpace(value)); err != nil {
			return err
		}
	}
	return nil
}

// CheckLabel says why the kubelet would exit on a label.
func CheckLabel(key, value string) error {
	if err := checkPair(key, value); err != nil {
		return err
	}
	prefix, name, ok := strings.Cut(key, "/")
	under := func(domain string) bool { return strings.HasSuffix("."+prefix, "."+domain) }
	reserved := ok && (under("kubernetes.io") || under("k8s.io"))
	if !reserved || under("node.kubernetes.io") || under("kubelet.kubernetes.io") || slices.Contains(kubeletLabels, key) {
		return nil
	}
	return fmt.Errorf("%q is reserved, and the kubelet exits on it; "+
		"write node.kubernetes.io/%s, or set it with kubectl label node", key, name)
}

func checkPair(key, value string) error {
	name := key
	if prefix, rest, ok := strings.Cut(key, "/"); ok {
		if name = rest; len(prefix) > 253 || !labelPrefix.MatchString(prefix) {
			return fmt.Errorf("key %.80q needs a lower-case DNS name before the slash, or the kubelet exits", key)
		}
	}
	if !labelWord.MatchString(name) {
		return fmt.Errorf("key %.80q makes the kubelet exit; write key=value, with a key of %s", key, wordRule)
	}
	if value != "" && !labelWord.MatchString(value) {
		return fmt.Errorf("%q has a value that makes the kubelet exit; write %s", key, wordRule)
	}
	return nil
}

func checkTaint(item string) error {
	pair, effect, ok := strings.Cut(item, ":")
	if !ok {
		return fmt.Errorf("%.80q has no effect; write key=value:NoSchedule, :PreferNoSchedule or :NoExecute", item)
	}
	if !slices.Contains(taintEffects, effect) {
		return fmt.Errorf("has the unknown effect %.40q%s", effect, diag.SuggestOrList(effect, taintEffects))
	}
	key, value, _ := strings.Cut(pair, "=")
	return checkPair(key, value)
}
