package rollout

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"kiln/internal/fleet"
	"kiln/k3s"
)

type nodeChange = func(*fleet.Status, *corev1.Node)

func withArgs(args string) nodeChange {
	return func(_ *fleet.Status, n *corev1.Node) {
		n.Annotations[k3s.K3s.NodeArgsAnnotation] = asJSON(strings.Fields("server " + args))
	}
}

func TestPlanChecksTheWholeCluster(t *testing.T) {
	const newMinor = "v1.36.0+k3s1"
	minor := func(target *Target) { target.Updates[0].K3s = newMinor }
	policy := func(target *Target) { target.Updates[0].Components = []string{"network-policy"} }
	ahead := func(s *fleet.Status, _ *corev1.Node) { s.Image.K3s = newMinor }
	later := func(s *fleet.Status, _ *corev1.Node) { s.BootID, s.Image.Version = "boot", "3.0.0" }
	for name, c := range map[string]struct {
		target        func(*Target)
		first, second nodeChange
		selector      string
		want          string
	}{
		"a new minor":          {minor, nil, nil, "", ""},
		"a patch for an agent": {func(t *Target) { t.Updates[0].K3s = "v1.35.2+k3s1" }, nil, nil, "name=agent", ""},
		"an agent first":       {minor, nil, nil, "name=agent", "agent: its kubelet would be v1.36.0+k3s1"},
		"a server left out":    {minor, nil, nil, "name!=server-2", "agent: its kubelet would be"},
		"servers are ahead":    {minor, ahead, ahead, "name=agent", ""},
		"a server on trial": {
			minor, ahead, func(s *fleet.Status, n *corev1.Node) { ahead(s, n); s.Trial = true },
			"name=agent", "server-2 is on trial",
		},
		"spelled otherwise": {
			nil, withArgs("--cluster-dns 10.43.0.10 --secrets-encryption --token ********"),
			withArgs("--secrets-encryption true"), "", "",
		},
		"unlike":          {nil, withArgs("--cluster-cidr 10.1.0.0/16"), withArgs(""), "", "cluster-cidr alike"},
		"changed for all": {policy, withArgs("--disable-network-policy"), withArgs("--disable-network-policy"), "", ""},
		"changed for one": {policy, withArgs(""), withArgs(""), "name=server-1", "true here and false on server-2"},
		"another backend": {
			func(t *Target) { t.Updates[0].Flannel = "host-gw" }, withArgs(""), withArgs(""), "name=server-1", "flannel",
		},
		"older":            {func(t *Target) { t.AllowOlder = true }, later, nil, "", ""},
		"standard, old os": {func(t *Target) { t.Updates[0].Standard = true }, nil, nil, "", "from the .update file"},
		"older, no key": {func(t *Target) {
			t.AllowOlder, t.Key = true, func() (ed25519.PrivateKey, error) { return nil, errors.New("it is lost") }
		}, later, nil, "", "takes the signing key: it is lost"},
	} {
		target := newTarget(t)
		target.Key = func() (ed25519.PrivateKey, error) { return testKey, nil }
		if c.target != nil {
			c.target(&target)
		}
		nodes := []corev1.Node{newNode("server-1", c.first), newNode("server-2", c.second), newNode("agent", nil)}
		for i := range nodes {
			nodes[i].Labels = map[string]string{"name": nodes[i].Name}
		}
		selector, err := labels.Parse(c.selector)
		must(t, err)
		err = newPlan(nodes, selector, oldImage.K3s, target).Err()
		if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestAPhaseFromBeforeTheRebootIsNotShownAgain(t *testing.T) {
	var p phases
	before, after := newNode("agent", nil), newNode("agent", func(s *fleet.Status, _ *corev1.Node) { s.Trial = true })
	got := p.of(&before) + "; " + p.away() + "; " + p.of(&before) + "; " + p.of(&after)
	want := "fetching; rebooting, and the API is away; the API is back, and the node has yet to report; on trial"
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestPhaseOf(t *testing.T) {
	for want, c := range map[string]nodeChange{
		"fetching":        nil,
		"fetching os: 5%": func(s *fleet.Status, _ *corev1.Node) { s.Phase = "fetching os: 5%" },
		"rebooting":       func(s *fleet.Status, n *corev1.Node) { s.Phase, n.Status.Conditions = "writing", nil },
		"on trial":        func(s *fleet.Status, n *corev1.Node) { s.Trial, n.Status.Conditions = true, nil },
	} {
		if got := phaseOf(new(newNode("agent", c))); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
