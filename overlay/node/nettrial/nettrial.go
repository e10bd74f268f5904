// Package nettrial decides which network config a node runs on: the wanted one, unless the node loses
// a peer by it that the last good one reaches.
//
// Only a comparison tells a wrong config from a network that is down. So a change is rejected for good
// only if the old config worked right before the trial and right after it. While neither works, they
// take turns.
package nettrial

import (
	"context"
	"fmt"
	"maps"
	"time"

	"kiln/internal/diag"
	"kiln/internal/store"
	"kiln/overlay/config/plan"
)

const (
	// settleTime passes before a new config is judged, so that the old one's addresses cannot vouch for it.
	settleTime = 30 * time.Second
	// turnTime allows for a slow switch port or lease, and leaves time to go back within two minutes.
	turnTime = 75 * time.Second
	// While neither config works, the turns of the likelier one double this many times.
	maxDoublings = 4
	// promptTime is how soon the old config works again, unless what it lacked was the network.
	promptTime = 20 * time.Second
	// secondTry is how long a change rests that may have failed for an outage.
	secondTry = 5 * time.Minute

	probePause = 4 * time.Second
	restPause  = 4 * time.Minute
)

// memory is what outlives a boot.
type memory struct {
	Good *network `json:"good"`
	// Reach is whom the node last reached on Good.
	Reach   Reach    `json:"reach"`
	Failure *failure `json:"failure,omitempty"`
}

// failure tells of a wanted config from which the node has gone back.
type failure struct {
	Sum  string `json:"sum"`
	Lost Reach  `json:"lost"`
	// Sure means that an outage has been ruled out.
	Sure bool `json:"sure"`
}

type state int

const (
	steady   state = iota // on the wanted config, which is Good
	trying                // on the wanted config, which has to reach all of goal
	checking              // back on Good, which has to reach any of goal
	rejected              // on Good, which does better
)

// Trial has no clock and no goroutine: its owner calls Step.
type Trial struct {
	probe func(context.Context) Reach
	// file is empty if it could not be read, so that it is not overwritten.
	file      string
	fileFault error
	memory

	wanted      *network
	retry, keep bool

	state state
	goal  Reach
	// reached is what the wanted config reached at the end of its last turn.
	reached Reach
	// fresh means that Good worked right before this turn of the wanted config.
	fresh bool
	// lastTry means that this trial is the second try.
	lastTry       bool
	turns         int
	since, probed time.Time
}

// New returns a Trial that keeps its memory in file.
func New(file string, probe func(context.Context) Reach) *Trial {
	t := &Trial{probe: probe, file: file}
	if t.fileFault = store.Load(file, &t.memory); t.fileFault != nil {
		t.file, t.memory = "", memory{}
	}
	return t
}

// Retry has the next Choose try a config again from which the node has gone back.
func (t *Trial) Retry() { t.retry = true }

// Keep has the next Choose take the wanted config with no trial.
func (t *Trial) Keep() { t.keep = true }

// Choose returns p with the network that the node is to run on, which the caller must apply at once.
func (t *Trial) Choose(ctx context.Context, p *plan.Plan) *plan.Plan {
	before := t.wanted
	t.wanted = networkOf(p)
	switch sum := t.wanted.sum(); {
	case t.Good == nil || t.keep && sum != t.Good.sum():
		t.accept(nil)
	case before != nil && sum == before.sum() && (!t.retry || t.Failure == nil):
	case sum == t.Good.sum():
		t.accept(t.Reach)
	case before == nil && t.Failure != nil && t.Failure.Sum == sum:
		t.enter(checking, t.Reach)
	default:
		t.try(ctx, before != nil && t.state != trying)
	}
	t.retry, t.keep = false, false
	if t.state == checking || t.state == rejected {
		return t.Good.into(*p)
	}
	return p
}

func (t *Trial) enter(s state, goal Reach) {
	t.state, t.goal, t.since, t.probed = s, goal, time.Time{}, time.Time{}
}

func (t *Trial) save() {
	if t.file != "" {
		t.fileFault = store.Save(t.file, t.memory)
	}
}

func (t *Trial) accept(reach Reach) {
	t.memory = memory{Good: t.wanted, Reach: reach}
	t.enter(steady, nil)
	t.save()
}

// try begins a trial. onGood says that the node is up on Good, so that it can be measured.
func (t *Trial) try(ctx context.Context, onGood bool) {
	t.fresh, t.lastTry = onGood && t.measure(ctx), false
	t.turns, t.reached, t.Failure = 0, nil, nil
	if len(t.Reach) == 0 {
		t.accept(nil) // there is nobody to lose
		return
	}
	t.enter(trying, t.Reach)
	t.save()
}

// measure notes whom Good reaches, and reports whether that is anybody. An outage erases nothing.
func (t *Trial) measure(ctx context.Context) bool {
	reach := t.probe(ctx)
	if reach[Gateway] > 0 {
		delete(reach, Gateway6) // most networks offer one unasked, and many owners turn it off
	}
	if len(reach) > 0 && !maps.Equal(reach, t.Reach) {
		t.Reach = reach
		t.save()
	}
	return len(reach) > 0
}

// Step looks at the network if that is due. It reports whether Choose would now pick the other config.
func (t *Trial) Step(ctx context.Context, now time.Time) (switched bool) {
	if t.since.IsZero() {
		t.since, t.probed = now, now
	}
	age, pause := now.Sub(t.since), probePause
	if t.state == steady || t.state == rejected {
		// Peers show up over the first minutes, and then seldom change.
		pause = min(probePause+t.probed.Sub(t.since), restPause)
	}
	switch {
	case t.state == rejected && !t.Failure.Sure && age >= secondTry:
		t.try(ctx, true)
		t.lastTry = true
		return true
	case now.Sub(t.probed) < pause || t.state == trying && age < settleTime:
		return false
	}
	t.probed = now
	if t.state == steady || t.state == rejected {
		t.measure(ctx)
		return false
	}
	reach := t.probe(ctx)
	return ctx.Err() == nil && t.judge(reach, age)
}

// likelier returns the state in which the node spends most of an outage.
func (t *Trial) likelier() state {
	if t.Failure != nil && t.Failure.Sure {
		return checking
	}
	return trying
}

func (t *Trial) judge(reach Reach, age time.Duration) (switched bool) {
	limit := turnTime
	if t.state == t.likelier() {
		limit <<= min(t.turns/2, maxDoublings)
	}
	overdue := age >= limit
	switch missing := t.goal.less(reach); {
	case t.state == trying && len(missing) == 0:
		t.accept(reach)
	case t.state == checking && len(missing) < len(t.goal):
		t.Failure.Sure = t.Failure.Sure || t.fresh && (age <= promptTime || t.lastTry)
		t.enter(rejected, nil)
		t.save()
	case overdue && t.state == trying:
		t.Failure = &failure{Sum: t.wanted.sum(), Lost: missing, Sure: t.likelier() == checking}
		t.reached, t.turns = reach, t.turns+1
		t.enter(checking, missing)
		t.save()
		return true
	case overdue:
		// Good does no better, so those peers are gone, and the wanted config need only reach what it did.
		t.fresh, t.turns = false, t.turns+1
		if len(t.reached) > 0 {
			t.enter(trying, t.reached)
		} else {
			t.enter(trying, t.Reach)
		}
		return true
	}
	return false
}

// Passing reports whether the node's addresses may be gone in a minute, so that nothing should build on them.
func (t *Trial) Passing() bool {
	return (t.state == trying || t.state == checking) && (t.turns < 2 || t.state != t.likelier())
}

// Settled reports whether Step can be called rarely.
func (t *Trial) Settled() bool { return t.state == steady || t.state == rejected && t.Failure.Sure }

// Faults tells of a trial, or says why the node does not run on the wanted config.
func (t *Trial) Faults() (faults diag.List) {
	const keep = "kiln-node apply --keep-network"
	if t.fileFault != nil {
		faults.Warnf(diag.Pos{}, "a network change cannot be taken back after a reboot: %v", t.fileFault)
	}
	switch t.state {
	case steady:
	case trying:
		faults.Warnf(diag.Pos{}, "the network change is on trial, and goes back unless the node reaches %s; "+
			"to keep it regardless, run %s", t.goal, keep)
	case checking, rejected:
		again := "try it again with kiln-node apply"
		if t.state == rejected && !t.Failure.Sure {
			again = fmt.Sprintf("wait %d minutes for a second try (the network may have been down)", secondTry/time.Minute)
		}
		faults.Errorf(diag.Pos{}, "went back to the last good network config, as the new one did not reach %s; "+
			"correct it, %s, or keep it regardless with %s", t.Failure.Lost, again, keep)
	}
	return faults
}
