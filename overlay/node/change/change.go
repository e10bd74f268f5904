// Package change is how kiln apply changes a node's config. Each request comes over an SSH connection of its own.
//
// A new config is on trial, and only in the daemon's memory, until the desk has logged in again and asked to keep
// it. So a config that locks its owner out goes by itself, as does any at a power cut.
package change

import (
	"time"

	"kiln/internal/diag"
	"kiln/internal/layout"
)

const (
	// Flag has kiln-node apply read a Request and print an Answer, both as JSON.
	Flag = "request"
	// Command does so.
	Command = layout.NodeProgram + " apply --" + Flag
	// MaxRequest holds the largest config, in base64.
	MaxRequest = 32 << 20
	// Lease is how long a trial lasts after the last request about it. It outlasts the trial of a network change.
	Lease = 3 * time.Minute
	// RemovedFile keeps k3s from starting on a node that kiln remove has taken out.
	RemovedFile = layout.StateDir + "/removed"
)

// Verb is what a Request asks for.
type Verb string

// The verbs. The first three take a Config, and the rest its Digest.
const (
	// Compare changes nothing.
	Compare Verb = "compare"
	// Rotate has a server's cluster take the config's tokens.
	Rotate Verb = "rotate"
	// Try begins a trial, unless the config is refused.
	Try Verb = "try"
	// Poll renews the lease.
	Poll Verb = "poll"
	// Keep stores a config that has Passed.
	Keep Verb = "keep"
	// Drop ends a trial.
	Drop Verb = "drop"
)

// Request may hold secrets.
type Request struct {
	Verb   Verb   `json:"verb"`
	Config []byte `json:"config,omitempty"`
	Digest string `json:"digest,omitempty"`
	// Force allows what k3s cannot take back, and Rotating only other tokens.
	Force    bool `json:"force,omitempty"`
	Rotating bool `json:"rotating,omitempty"`
}

// State says where a config stands on a node.
type State string

// The states.
const (
	// Absent means that the node does not run on it. After a trial, Detail says why.
	Absent  State = "absent"
	OnTrial State = "on trial"
	Passed  State = "passed"
	Kept    State = "kept"
)

// Answer holds no secret.
type Answer struct {
	State State `json:"state"`
	// Detail says what a trial waits for, or why it has ended.
	Detail string `json:"detail,omitempty"`
	// Changes are the lines of Diff.
	Changes []string `json:"changes,omitempty"`
	// Refusal says why the node would not try the config.
	Refusal diag.List `json:"refusal,omitempty"`
	// Running means that k3s is healthy.
	Running   bool     `json:"running"`
	Addresses []string `json:"addresses"`
}
