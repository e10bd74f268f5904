package desk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"kiln/cluster/remote"
	"kiln/internal/wait"
	"kiln/overlay/node/change"
	"kiln/overlay/node/report"
)

// trial follows a new config on one node.
type trial struct {
	*step
	Options
	// ways are the node's present address, and the one that the config gives it.
	ways     []remote.Conn
	digest   string
	wasReady bool
	said     string
	// pause follows a login. It grows with the time that one takes, as a slow node pays for each with its work.
	pause time.Duration
}

// try sends a node its config, and keeps that if the node does well on it and still lets the user in.
func (s *step) try(ctx context.Context, o Options) error {
	t := &trial{step: s, Options: o, ways: []remote.Conn{s.Conn}, digest: report.Digest(s.config)}
	// An address that the node does not have is a name or a tunnel, and has no new counterpart.
	if next := s.Address.Addr().String(); s.Address.IsValid() && next != s.Conn.Address &&
		!slices.Contains(s.found.Addresses, next) && slices.Contains(s.found.Addresses, s.Conn.Address) {
		t.ways = append(t.ways, s.Conn.At(next))
	}
	r, err := s.Report(ctx)
	if err != nil {
		return err
	}
	t.wasReady, _ = r.Ready()
	t.say("applying")
	// A change of the network may cut off the answer.
	a, err := exchange(ctx, s.Conn, s.request(change.Try, o))
	if err = cmp.Or(err, refusal(a)); err != nil && !remote.IsUnreachable(err) && ctx.Err() == nil {
		return err
	}
	if err = t.follow(ctx); err == nil {
		return nil
	}
	// Its lease would end the trial too, but later.
	dropping, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	_, _ = t.ask(dropping, change.Drop)
	return t.awaitReturn(ctx, err)
}

func (t *trial) say(text string) {
	if text != t.said && text != "" {
		t.Progress.Printf("%s: %s", t.Name, text)
		t.said = text
	}
}

// ask makes the way that answers the node's own.
func (t *trial) ask(ctx context.Context, verb change.Verb) (a change.Answer, err error) {
	began := time.Now()
	defer func() { t.pause = max(t.Poll, min(3*time.Since(began), change.Lease/6)) }()
	for range t.ways {
		if a, err = exchange(ctx, t.ways[0], change.Request{Verb: verb, Digest: t.digest}); !remote.IsUnreachable(err) {
			t.Conn = t.ways[0]
			break
		}
		slices.Reverse(t.ways)
	}
	return a, err
}

// follow returns nil once the node has kept the config.
func (t *trial) follow(ctx context.Context) error {
	for end := time.Now().Add(t.Timeout); time.Now().Before(end); {
		if wait.Sleep(ctx, max(t.pause, t.Poll)); ctx.Err() != nil {
			return ctx.Err()
		}
		a, err := t.ask(ctx, change.Poll)
		if err == nil && a.State == change.Passed {
			if err = t.checkReady(ctx); err == nil {
				a, err = t.ask(ctx, change.Keep)
			}
		}
		switch {
		case remote.IsUnreachable(err):
			t.say(fmt.Sprintf("no answer; it goes back by itself within %d minutes unless that changes",
				change.Lease/time.Minute))
		case err != nil:
			t.say(err.Error())
		case a.State == change.Kept:
			t.say(a.Detail)
			t.say("done")
			return nil
		case a.State == change.Absent:
			return errors.New(a.Detail)
		default:
			t.say(a.Detail)
		}
	}
	return fmt.Errorf("after %s, %s", t.Timeout, t.said)
}

func (t *trial) checkReady(ctx context.Context) error {
	if !t.wasReady {
		return nil
	}
	r, err := t.Report(ctx)
	if ready, _ := r.Ready(); err == nil && !ready {
		return errors.New(r.Verdict())
	}
	return err
}

// awaitReturn waits until the node is as well as before the trial, and says whether it is after the cause.
func (t *trial) awaitReturn(ctx context.Context, cause error) error {
	t.say("going back")
	for end := time.Now().Add(t.Timeout); time.Now().Before(end) && ctx.Err() == nil; wait.Sleep(ctx, t.pause) {
		a, err := t.ask(ctx, change.Drop)
		if err == nil && a.State == change.Kept {
			return fmt.Errorf("it has kept the new config, although %w", cause)
		}
		if err == nil && (a.Running || !t.found.Running) && t.checkReady(ctx) == nil {
			return fmt.Errorf("%w; it is back on its earlier config", cause)
		}
	}
	return fmt.Errorf("%w; it has not come back yet, so see kiln status and its console", cause)
}
