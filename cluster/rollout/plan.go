package rollout

import (
	"cmp"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"kiln/internal/diag"
	"kiln/internal/fleet"
	"kiln/internal/layout"
	"kiln/internal/update"
	"kiln/k3s"
)

// Target is what a cluster is to run.
type Target struct {
	// Reference holds a digest, so that all nodes get the same image even if its tag moves.
	Reference    string
	Updates      []*update.Update
	Distribution *k3s.Distribution
	AllowOlder   bool
	// Key is called for the signing key, if a node needs a permit.
	Key func() (ed25519.PrivateKey, error)
}

// Action is what a rollout does with a node.
type Action string

// The actions.
const (
	Upgrade Action = "upgrade"
	// Resume goes on with a node that an earlier run has begun.
	Resume   Action = "resume"
	UpToDate Action = "up to date"
	// Skip leaves a node that is not kiln's.
	Skip Action = "skip"
	// Postpone leaves an agent that cannot be upgraded now to a later run.
	Postpone Action = "postpone"
	// Refuse keeps the rollout from starting.
	Refuse Action = "refuse"
	// leave is for a node that the selector does not pick.
	leave Action = "leave"
)

// Step is one node's part of a plan.
type Step struct {
	Node   string
	Action Action
	Reason string
	// Status is nil for a node that is not kiln's.
	Status *fleet.Status
	To     update.Summary
	node   *corev1.Node
}

func (s Step) isServer() bool { return s.Status != nil && s.Status.Server }

func (s Step) moves() bool { return s.Action == Upgrade || s.Action == Resume }

// needsPermit reports whether the node takes the image only on the word of the signing key.
func (s Step) needsPermit() bool {
	return !s.Status.IsFirstRelease() && s.Status.Image.RootHash != s.To.RootHash && !s.To.Follows(s.Status.Image)
}

// Plan is the steps in their order: servers, and then agents.
type Plan []Step

// newPlan decides what to do with each node of a cluster, whose API server has the version api.
func newPlan(nodes []corev1.Node, selector labels.Selector, api string, target Target) (plan Plan) {
	for _, node := range nodes {
		step := Step{Node: node.Name, Status: statusOf(&node), Action: leave, node: &node}
		if selector.Matches(labels.Set(node.Labels)) {
			step.Action, step.Reason = step.decide(&node, target)
		}
		plan = append(plan, step)
	}
	plan.checkSkew(api)
	plan.checkSharedSettings(target.Distribution)
	// What is half done comes first, so that no more nodes are down at once than were asked for.
	rank := func(s Step) (rank int) {
		if !s.isServer() {
			rank += 4
		}
		if s.Action != Resume {
			rank += 2
		}
		// A server with no etcd checks its settings against the one that it joins, at each start.
		if s.node.Labels[etcdLabel] == "" {
			rank++
		}
		return rank
	}
	slices.SortFunc(plan, func(a, b Step) int { return cmp.Or(rank(a)-rank(b), strings.Compare(a.Node, b.Node)) })
	return plan
}

func (s *Step) decide(node *corev1.Node, target Target) (Action, string) {
	if s.Status == nil {
		return Skip, "it does not say that it runs kiln"
	}
	i := slices.IndexFunc(target.Updates, func(u *update.Update) bool { return u.Board == s.Status.Image.Board })
	if i < 0 {
		return Refuse, "the update has no image for the board " + s.Status.Image.Board
	}
	s.To = target.Updates[i].Summary
	request := fleet.Read[fleet.Request](node.Annotations, fleet.RequestAnnotation)
	_, begun := node.Annotations[markAnnotation]
	switch {
	case request != nil && request.Reference == target.Reference:
		return Resume, ""
	case request != nil && answer(s.Status, request) == nil:
		return Refuse, fmt.Sprintf("it is on its way to %s; run that rollout to its end, or remove the annotation %s",
			request.Reference, fleet.RequestAnnotation)
	case s.Status.Image.RootHash == s.To.RootHash && !s.Status.Trial && begun:
		return Resume, ""
	case s.Status.Image.RootHash == s.To.RootHash && !s.Status.Trial:
		return UpToDate, ""
	}
	if err := cmp.Or(target.Updates[i].Verify(s.Status.PublicKeys), s.Status.Admits(s.To, target.AllowOlder)); err != nil {
		return Refuse, err.Error()
	}
	if err := s.checkReach(target.Updates[i], target); err != nil {
		return Refuse, err.Error()
	}
	unfit := Postpone
	if s.isServer() {
		unfit = Refuse // agents must not get ahead of a server
	}
	switch {
	case s.Status.Trial:
		return unfit, "its image is on trial"
	case !isReady(node):
		return unfit, "it is not Ready"
	case begun:
		return Resume, ""
	}
	return Upgrade, ""
}

// checkReach says why a request for an update would not be enough for the node.
func (s Step) checkReach(u *update.Update, target Target) error {
	if u.Standard && s.Status.IsFirstRelease() {
		return errors.New("its kiln cannot read this registry's signature; upgrade it once from the .update file")
	}
	if !s.needsPermit() {
		return nil
	}
	key, err := target.Key()
	if err == nil && !slices.Contains(s.Status.PublicKeys, update.PublicHalf(key)) {
		err = errors.New("the node does not trust this one; name another with --key")
	}
	if err != nil {
		return fmt.Errorf("%s is not a later image than %s, which takes the signing key: %w", s.To, s.Status.Image, err)
	}
	return nil
}

func statusOf(node *corev1.Node) *fleet.Status {
	return fleet.Read[fleet.Status](node.Annotations, fleet.StatusAnnotation)
}

// answer returns the outcome of a request, or nil if it has none yet.
func answer(status *fleet.Status, request *fleet.Request) *fleet.Outcome {
	if status == nil || status.Answer == nil || status.Answer.Request != request.ID {
		return nil
	}
	return status.Answer
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func (p Plan) with(actions ...Action) Plan {
	return slices.DeleteFunc(slices.Clone(p), func(s Step) bool { return !slices.Contains(actions, s.Action) })
}

func (p Plan) picked() Plan { return p.with(Upgrade, Resume, UpToDate, Skip, Postpone, Refuse) }

// Err says why the plan cannot be carried out, or is nil.
func (p Plan) Err() error {
	p = p.picked()
	if refused := p.with(Refuse); len(refused) > 0 {
		return fmt.Errorf("nothing was changed, as %d of %d nodes cannot take the update; %s: %s",
			len(refused), len(p), refused[0].Node, refused[0].Reason)
	}
	if len(p.with(Skip)) == len(p) {
		return errors.New("no node runs kiln; check the kubeconfig and the selector")
	}
	return nil
}

// Print shows the plan as a table.
func (p Plan) Print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tROLE\tFROM\tTO\tSLOT\tACTION\tNOTES")
	for _, s := range p.picked() {
		cells := []string{s.Node, "-", "-", "-", "-", string(s.Action), s.Reason}
		if s.Status != nil {
			cells[1], cells[2] = map[bool]string{true: "server", false: "agent"}[s.isServer()], s.Status.Image.String()
		}
		if s.To.RootHash != "" {
			cells[3] = s.To.String()
			cells[4] = layout.FormatSize(layout.AlignUp(s.To.Root().Size())) + " of " + layout.FormatSize(s.Status.SlotSize)
			cells[6] = cmp.Or(s.Reason, changes(s.Status.Image, s.To))
		}
		for i := range cells {
			cells[i] = diag.Printable(cells[i])
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// changes names the components and addons that come and go.
func changes(from, to update.Summary) string {
	var words []string
	if from.K3s != to.K3s {
		words = append(words, "k3s "+from.K3s+" to "+to.K3s)
	}
	lacking := func(sign string, have, others []string) {
		for _, name := range have {
			if !slices.Contains(others, name) {
				words = append(words, sign+name)
			}
		}
	}
	old, next := slices.Concat(from.Components, from.Addons), slices.Concat(to.Components, to.Addons)
	lacking("+", next, old)
	lacking("-", old, next)
	return strings.Join(words, ", ")
}
