//go:build linux

package upgrade

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"kiln/internal/fleet"
	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/internal/update"
)

// defaultDeadline is how long after the kernel's start a trial must be doing as well as the old image did.
const defaultDeadline = 10 * time.Minute

// Level is how well a node is doing.
type Level int

// The levels, which are stored.
const (
	Down Level = iota
	// Reachable means that the API answers, which takes the server or the quorum.
	Reachable
	Healthy
)

// Record is what a node remembers of its upgrades.
type Record struct {
	// Previous is the image in the idle slot, if it can be gone back to.
	Previous *update.Summary `json:"previous,omitempty"`
	Trial    *Trial          `json:"trial,omitempty"`
	Last     *fleet.Outcome  `json:"last,omitempty"`
	// Answer is the outcome of the last request of a rollout.
	Answer *fleet.Outcome `json:"answer,omitempty"`
	// Datastore is set while a snapshot is to be taken before k3s starts.
	Datastore *Datastore `json:"datastore,omitempty"`
	// HeldFrom is the image that the node has come from, until its addons and components may change.
	HeldFrom *update.Summary `json:"heldFrom,omitempty"`
}

// Trial is an image that is about to be tried, or is being tried.
type Trial struct {
	Image update.Summary `json:"image"`
	From  update.Summary `json:"from"`
	Conditions
	// ArmedIn is the ID of the boot that prepared the trial.
	ArmedIn string `json:"armedIn"`
	// Started means that the trial has got as far as kiln-node.
	Started bool `json:"started,omitempty"`
	// Rehearsal means that k3s runs on a scratch copy of the datastore until the trial has passed.
	Rehearsal bool `json:"rehearsal,omitempty"`
	// Fault says why the trial has been given up.
	Fault string `json:"fault,omitempty"`
	// BootFiles lie in the staging file. A rollback has none.
	BootFiles []update.BootFile `json:"bootFiles,omitempty"`
}

// Conditions are what is noted before the reboot.
type Conditions struct {
	Before   Level         `json:"before"`
	Deadline time.Duration `json:"deadline"`
	// DatastoreDir is empty unless k3s keeps a datastore on this node.
	DatastoreDir string `json:"datastoreDir,omitempty"`
	// OnlyServer means that no other server shares the datastore.
	OnlyServer bool `json:"onlyServer,omitempty"`
	// Etcd is the version of this node's etcd, if it has one that answers.
	Etcd    string `json:"etcd,omitempty"`
	Request string `json:"request,omitempty"`
}

// RecordName is the file in StateDir that holds the Record.
const RecordName = "upgrade.json"

func (n *Node) entry() string       { return layout.EntryName(n.Image.RootHash) }
func (n *Node) recordFile() string  { return filepath.Join(n.StateDir, RecordName) }
func (n *Node) stagingFile() string { return filepath.Join(n.StateDir, "upgrade.boot") }

// Record reads the node's record.
func (n *Node) Record() (r Record, err error) {
	err = store.Load(n.recordFile(), &r)
	return r, err
}

// change edits the record. kiln-node's commands and its daemon both do.
func (n *Node) change(what string, edit func(*Record)) error {
	lock := flock.New(n.recordFile() + ".lock")
	if err := errors.Join(os.MkdirAll(n.StateDir, 0o755), lock.Lock()); err != nil {
		return err
	}
	defer lock.Close()
	r, err := n.Record()
	if err != nil {
		return err
	}
	edit(&r)
	if err := store.Save(n.recordFile(), r); err != nil {
		return fmt.Errorf("cannot %s: %w", what, err)
	}
	n.step(what)
	return nil
}

// errBusy says that another upgrade holds the idle slot.
var errBusy = errors.New("another upgrade or rollback is running; wait for it to end")

// Claim keeps other upgrades out until the result is closed.
func (n *Node) Claim() (io.Closer, error) {
	lock := flock.New(filepath.Join(n.StateDir, "upgrade.lock"))
	if locked, err := lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, errBusy
	}
	return lock, nil
}

// IsOnTrial reports whether the running image is the one that the record has on trial.
func (n *Node) IsOnTrial(r Record) bool {
	return r.Trial != nil && r.Trial.Image.RootHash == n.Image.RootHash
}

func (r *Record) conclude(outcome fleet.Outcome) {
	outcome.At = time.Now().UTC().Truncate(time.Second)
	if r.Last = &outcome; outcome.Request != "" {
		r.Answer = &outcome
	}
}

// phaseName is the file in RunDir in which a running upgrade gives its process ID and its phase.
const phaseName = "upgrade-phase"

// SetPhase says what this process is doing, until it ends.
func (n *Node) SetPhase(phase string) {
	if n.Show != nil {
		n.Show(phase)
	}
	// An upgrade that cannot be watched is still worth having.
	_ = store.Write(filepath.Join(n.RunDir, phaseName), fmt.Appendf(nil, "%d %s", os.Getpid(), phase), 0o644)
}

// Phase returns what a running upgrade is doing, or "". It needs no privilege.
func Phase(runDir string) string {
	text, _ := os.ReadFile(filepath.Join(runDir, phaseName)) // absent until an upgrade has run
	pid, phase, _ := strings.Cut(string(text), " ")
	if _, err := os.Stat("/proc/" + pid); err != nil {
		return ""
	}
	return phase
}
