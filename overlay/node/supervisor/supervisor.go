// Package supervisor decides which config k3s runs on: the wanted one if it is safe and works, else
// the last one that did.
package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"strings"
	"time"

	"kiln/internal/diag"
	"kiln/internal/store"
	"kiln/k3s"
)

// Health is what can be seen of k3s at one moment.
type Health int

// The states of health.
const (
	Stopped Health = iota
	Starting
	Healthy
	// Crashed means that k3s has ended by itself since it was started, and is not healthy now.
	Crashed
)

// Service is k3s.
type Service interface {
	// Start stops k3s if it runs, and starts it on a Setup without waiting for it.
	Start(ctx context.Context, setup *Setup) error
	Health(ctx context.Context, setup *Setup) (Health, error)
	// LastError says why k3s ended, with no secret. It is empty if that is not known.
	LastError(ctx context.Context, setup *Setup) string
	// JoinError says the same of a k3s that runs, but outside the cluster that it belongs in.
	JoinError(ctx context.Context, setup *Setup) string
}

// State is k3s's state as users see it.
type State string

// The states.
const (
	StateWaiting  State = "waiting"
	StateStarting State = "starting"
	StateRunning  State = "running"
	StateFailing  State = "failing"
	StateStopped  State = "stopped"
)

var stateAt = map[Health]State{
	Stopped: StateStopped, Starting: StateStarting, Healthy: StateRunning, Crashed: StateFailing,
}

const (
	// proofTime is how long k3s must stay healthy for its config to count as good. Its parts start
	// one after another, and a bad flag for a late one ends it after it has reported ready.
	proofTime = 30 * time.Second
	// trialTime is how long k3s may take to get there.
	trialTime = 10 * time.Minute
	// askPause is how often the log of a k3s that is failing, or may be outside its cluster, is read.
	askPause = 20 * time.Second
)

// record is what outlives a boot.
type record struct {
	// Current is what k3s was last started on. Once it has taken effect, it fixes the settings that
	// cannot be taken back.
	Current *Setup `json:"current"`
	// Good is the last Setup that proved itself, or nil if there is none to go back to.
	Good     *Setup `json:"good"`
	Rejected *Setup `json:"rejected"`
	Reason   string `json:"reason"`
}

// Supervisor runs one k3s. It has no clock and no goroutine: its owner calls Step.
type Supervisor struct {
	// Root is put before the paths of k3s's data.
	Root string

	service Service
	file    string
	record

	wanted  *Setup
	forced  bool
	refusal diag.List

	started                 bool
	restart                 string // why k3s must restart although its config is the same
	startedAt, healthySince time.Time
	askedAt                 time.Time
	settled                 bool
	state                   State
	detail, pending         string
}

// New returns a Supervisor that keeps its record in file. If running is set, k3s has already been
// started in this boot and is taken over as it is.
func New(service Service, file string, running bool) (*Supervisor, error) {
	s := &Supervisor{service: service, file: file, state: StateWaiting}
	err := store.Load(file, &s.record)
	s.started = running && s.Current != nil
	return s, err
}

// Want says what the config asks for, or with nil that it is at fault. With force, settings that
// cannot be taken back may change.
func (s *Supervisor) Want(setup *Setup, force bool) {
	// A forced change that still waits for its start stays forced.
	force = force || s.forced && same(setup, s.wanted)
	s.wanted, s.refusal, s.forced = setup, nil, false
	if setup == nil || s.Current == nil {
		return
	}
	faults := s.Irreversible(setup)
	if len(faults) > 0 && force {
		s.forced = true
	} else if len(faults) > 0 {
		s.wanted, s.refusal = nil, faults
	}
	if s.wanted != nil && !same(s.wanted, s.Rejected) {
		s.Retry()
	}
}

// HasCluster reports whether k3s has started or joined one, so that some settings are fixed.
func (s *Supervisor) HasCluster() bool {
	return s.Current != nil && (s.Good != nil || s.Current.Config.HasCluster(s.Root))
}

// Irreversible returns an error for each change to setup that needs force.
func (s *Supervisor) Irreversible(setup *Setup) diag.List {
	if !s.HasCluster() {
		return nil
	}
	before := s.Current.Config.Reworded(setup.Config, s.Root)
	return k3s.Irreversible(before, setup.Config, s.Current.NodeName, setup.NodeName)
}

// Retry gives a config that was rolled back another try.
func (s *Supervisor) Retry() { s.Rejected, s.Reason = nil, "" }

// Restart has the next Step restart k3s.
func (s *Supervisor) Restart(why string) { s.restart = why }

// Target returns what k3s should run on, or nil if it has to wait for a config.
func (s *Supervisor) Target() *Setup {
	if s.wanted == nil || same(s.wanted, s.Rejected) {
		return s.Current
	}
	return s.wanted
}

// Started reports whether k3s has been started in this boot.
func (s *Supervisor) Started() bool { return s.started }

// Settled reports whether the outcome of the last start is known, so that Step can be called rarely.
func (s *Supervisor) Settled() bool { return s.settled && s.state != StateStarting }

// Proven reports whether k3s is healthy on a config that has proved itself.
func (s *Supervisor) Proven() bool {
	return s.settled && s.state == StateRunning && same(s.Current, s.Good)
}

// AsConfigured reports whether k3s runs on the config as it is written, and not on an earlier one.
func (s *Supervisor) AsConfigured() bool { return same(s.wanted, s.Current) }

// State returns k3s's state, and what there is to say about it.
func (s *Supervisor) State() (State, string) { return s.state, cmp.Or(s.detail, s.pending) }

// Faults says why k3s does not run on the wanted config.
func (s *Supervisor) Faults() diag.List {
	if same(s.wanted, s.Rejected) {
		return diag.List{diag.Errorf(diag.Pos{}, "rolled back to the last good config: %s; "+
			"correct the config, or try it again with kiln-node apply", s.Reason)}
	}
	return s.refusal
}

// Step starts, restarts or watches k3s. If obstacle is not empty, it names what a start must wait for.
func (s *Supervisor) Step(ctx context.Context, now time.Time, obstacle string) error {
	if s.wanted != nil {
		// While a change has waited, k3s may have joined, or the disk with its data may have been mounted.
		s.Want(s.wanted, false)
	}
	target := s.Target()
	s.pending = ""
	due := !s.started || s.restart != "" || !same(target, s.Current)
	switch {
	case target == nil:
		s.state, s.detail = StateWaiting, "for a config without errors"
		if obstacle != "" {
			s.detail = obstacle
		}
		return nil
	case due && obstacle == "":
		return s.start(ctx, now, target)
	case !s.started:
		s.state, s.detail = StateWaiting, obstacle
		return nil
	}
	err := s.watch(ctx, now)
	if due {
		s.pending = "a restart is waiting " + obstacle
	}
	return err
}

func (s *Supervisor) start(ctx context.Context, now time.Time, target *Setup) error {
	next := s.record
	next.Current = target
	if s.forced {
		// Going back would undo what cannot be undone.
		next.Good = nil
	}
	if err := store.Save(s.file, next); err != nil && !same(target, s.Current) {
		return fmt.Errorf("cannot record k3s's config: %w", err)
	}
	if s.started {
		why := s.restart
		if changes := s.Current.changes(target); len(changes) > 0 {
			why = "for a change of " + strings.Join(changes, ", ")
		}
		log.Printf("restarting k3s %s", diag.Printable(why))
	}
	s.record, s.forced, s.restart = next, false, ""
	s.startedAt, s.askedAt, s.healthySince, s.settled = now, now, time.Time{}, false
	s.state, s.detail = StateStarting, ""
	s.started = true
	if err := s.service.Start(ctx, target); err != nil {
		s.restart = "after a start that failed"
		return fmt.Errorf("cannot start k3s: %w", err)
	}
	return nil
}

func (s *Supervisor) watch(ctx context.Context, now time.Time) error {
	health, err := s.service.Health(ctx, s.Current)
	if err != nil {
		return err
	}
	if s.startedAt.IsZero() || health == Stopped {
		// The time for which somebody stops k3s is not held against its config.
		s.startedAt = now
	}
	if health != Healthy {
		s.healthySince = time.Time{}
	} else if s.healthySince.IsZero() {
		s.healthySince = now
	}
	failing := s.state == StateFailing
	s.state = stateAt[health]
	switch {
	case health == Crashed && (!failing || s.detail == "" || now.Sub(s.askedAt) >= askPause):
		s.askedAt, s.detail = now, s.service.LastError(ctx, s.Current)
	case health == Crashed:
	case !s.Current.mayBeOutside(health):
		s.detail = ""
	case now.Sub(s.askedAt) >= askPause:
		s.askedAt, s.detail = now, s.service.JoinError(ctx, s.Current)
	}

	onTrial := s.Good != nil && !same(s.Current, s.Good)
	overdue := !s.settled && health != Healthy && now.Sub(s.startedAt) >= trialTime
	switch {
	case health == Healthy && !s.settled && now.Sub(s.healthySince) >= proofTime:
		s.settled, s.Good = true, s.Current
		return store.Save(s.file, s.record)
	case onTrial && health == Crashed:
		return s.rollBack(ctx, now, "k3s ended")
	case onTrial && overdue:
		return s.rollBack(ctx, now, fmt.Sprintf("k3s was not healthy within %d minutes", trialTime/time.Minute))
	case overdue && same(s.wanted, s.Rejected):
		// The old config does no better, so the new one may not have been to blame.
		s.Retry()
	}
	return nil
}

func (s *Supervisor) rollBack(ctx context.Context, now time.Time, what string) error {
	s.Reason = what + " after a change of " + strings.Join(s.Good.changes(s.Current), ", ")
	if s.detail != "" {
		s.Reason += " (" + s.detail + ")"
	}
	s.Rejected = s.Current
	return s.start(ctx, now, s.Good)
}

// Running returns what k3s was last started on by the Supervisor that keeps file, or nil.
func Running(file string) (*Setup, error) {
	var m record
	err := store.Load(file, &m)
	return m.Current, err
}
