package desk

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize/english"

	"kiln/cluster/remote"
	"kiln/internal/diag"
	"kiln/internal/progress"
	"kiln/overlay/node/change"
)

// Defaults of Options.
const (
	DefaultParallel = 10
	DefaultTimeout  = 15 * time.Minute
	DefaultPoll     = 5 * time.Second
)

var errOld = errors.New("its image is older than kiln apply; upgrade it first, as with kiln rollout")

// Options say how configs are applied. The numbers must be above 0.
type Options struct {
	// Names picks nodes. Without any, all are taken.
	Names  []string
	DryRun bool
	// Force also changes what k3s cannot take back.
	Force bool
	// Parallel is how many agents are changed at once.
	Parallel int
	// Timeout limits the trial on one node, and Poll parts the logins during it.
	Timeout, Poll time.Duration
	// Plan receives the differences.
	Plan     io.Writer
	Progress *progress.Reporter

	rotating bool
}

// step is one node's part.
type step struct {
	*Node
	config []byte
	found  change.Answer
	// err says why the node has given no answer.
	err error
}

func (s *step) due() bool { return s.err == nil && s.found.State != change.Kept }

// Apply shows what differs on each node, and brings servers to the file's config one at a time, then agents.
// After a node has gone back, no further one is begun.
func (c *Cluster) Apply(ctx context.Context, o Options) error {
	steps, err := c.compare(ctx, o)
	if err != nil {
		return err
	}
	printPlan(o.Plan, steps)
	if err := checkPlan(steps, o); err != nil {
		return err
	}
	if !o.DryRun {
		if err := carryOut(ctx, steps, o); err != nil {
			return err
		}
	}
	if missed := names(steps, func(s *step) bool { return s.err != nil }); len(missed) > 0 {
		return fmt.Errorf("%s gave no answer; run this again when all do", english.Plural(len(missed), "node", ""))
	}
	return nil
}

// compare derives every config before it asks a node, so that a fault in the files is told once and at once.
func (c *Cluster) compare(ctx context.Context, o Options) ([]*step, error) {
	nodes, err := c.Select(o.Names...)
	if err != nil {
		return nil, err
	}
	var steps []*step
	var faults diag.List
	for _, n := range nodes {
		config, err := c.Config(n)
		if err != nil {
			return nil, err
		}
		for _, fault := range config.Translate().Diagnostics {
			if !slices.Contains(faults, fault) {
				faults = append(faults, fault)
			}
		}
		steps = append(steps, &step{Node: n, config: config.Data})
	}
	if err := o.Progress.Check(faults); err != nil {
		return nil, err
	}
	o.Progress.Printf("asking %s", english.Plural(len(nodes), "node", ""))
	for i, err := range c.Each(ctx, nodes, func(i int, n *Node) (err error) {
		steps[i].found, err = exchange(ctx, n.Conn, steps[i].request(change.Compare, o))
		return err
	}) {
		steps[i].err = err
	}
	return steps, ctx.Err()
}

func (s *step) request(verb change.Verb, o Options) change.Request {
	return change.Request{Verb: verb, Config: s.config, Force: o.Force, Rotating: o.rotating}
}

func exchange(ctx context.Context, conn remote.Conn, r change.Request) (a change.Answer, _ error) {
	request, _ := json.Marshal(r) // it has only plain types
	text, err := conn.Exchange(ctx, change.Command, request)
	if exit, ok := errors.AsType[*remote.ExitError](err); ok && strings.Contains(exit.Said, "unknown flag") {
		return a, errOld
	}
	return a, cmp.Or(err, decode(text, &a))
}

func names(steps []*step, wanted func(*step) bool) (found []string) {
	for _, s := range steps {
		if wanted(s) {
			found = append(found, s.Name)
		}
	}
	return found
}

// printPlan names together the nodes that have the same difference.
func printPlan(w io.Writer, steps []*step) {
	var texts []string
	nodes := map[string][]string{}
	for _, s := range steps {
		text := ":"
		switch {
		case s.err != nil:
			text = ": " + diag.Printable(s.err.Error())
		case !s.due():
			text = ": no change"
		case len(s.found.Changes) == 0:
			text = ": the same settings, to be sent anew"
		}
		for _, line := range s.found.Changes {
			text += "\n  " + diag.Printable(line)
		}
		if nodes[text] = append(nodes[text], s.Name); len(nodes[text]) == 1 {
			texts = append(texts, text)
		}
	}
	for _, text := range texts {
		fmt.Fprintln(w, strings.Join(nodes[text], ", ")+text)
	}
}

// checkPlan says why no node is to be changed.
func checkPlan(steps []*step, o Options) error {
	var errs []error
	for _, s := range steps {
		if err := refusal(s.found); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", s.Name, err))
		}
	}
	// With one away, the restart of another server may cost the quorum.
	away := names(steps, func(s *step) bool { return s.IsServer() && s.err != nil })
	if len(away) > 0 && len(o.Names) == 0 && !o.DryRun && slices.ContainsFunc(steps, (*step).due) {
		errs = append(errs, fmt.Errorf("servers gave no answer (%s); bring them back, or name the nodes to change",
			strings.Join(away, ", ")))
	}
	if len(errs) > 0 {
		errs = append(errs, errors.New("no node was changed"))
	}
	return errors.Join(errs...)
}

func refusal(a change.Answer) error {
	if err := a.Refusal.Err(); err != nil {
		return errors.New(strings.ReplaceAll(err.Error(), "kiln-node apply", "kiln apply"))
	}
	return nil
}

func carryOut(ctx context.Context, steps []*step, o Options) error {
	var stopped atomic.Bool
	var done atomic.Int64
	due := slices.DeleteFunc(slices.Clone(steps), func(s *step) bool { return !s.due() })
	run := func(limit int, wanted func(*step) bool) error {
		group := slices.DeleteFunc(slices.Clone(due), func(s *step) bool { return !wanted(s) })
		return errors.Join(each(group, limit, func(_ int, s *step) error {
			if stopped.Load() || ctx.Err() != nil {
				return nil
			}
			if err := s.try(ctx, o); err != nil {
				stopped.Store(true)
				return fmt.Errorf("%s: %w", s.Name, err)
			}
			done.Add(1)
			return nil
		})...)
	}
	first := slices.IndexFunc(due, func(s *step) bool { return !s.IsServer() && s.found.Running })
	isFirst := func(s *step) bool { return first >= 0 && s == due[first] }
	err := errors.Join(
		// Servers that are down go first, as the change may be their cure and costs no quorum there.
		run(1, func(s *step) bool { return s.IsServer() && !s.found.Running }),
		run(1, func(s *step) bool { return s.IsServer() && s.found.Running }),
		// One agent goes alone, so that a setting that only agents have harms only one.
		run(1, isFirst),
		run(o.Parallel, func(s *step) bool { return !s.IsServer() && !isFirst(s) }),
	)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return fmt.Errorf("%w\nstopped after %d of %s; mend the cause, and run this again",
			err, done.Load(), english.Plural(len(due), "node", ""))
	}
	return nil
}
