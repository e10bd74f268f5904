// Package status names the states of addons and components.
package status

import "slices"

// State says where an addon or component stands.
type State string

// The states.
const (
	Pending   State = "pending"   // k3s has not applied the file yet, or a hook or Helm is at work
	Applied   State = "applied"   // the cluster has this image's version
	Failed    State = "failed"    // k3s cannot apply the file, or a hook or release has failed
	Repairing State = "repairing" // an enforced object was changed or deleted
	Done      State = "seeded"    // a once addon is now somebody else's
	Differs   State = "differs"   // the cluster has another server's version
	Disabled  State = "disabled"  // the node's config disables it
	Skipped   State = "skipped"   // a .skip file hides it from k3s
	Clash     State = "clash"     // a hand-placed manifest has its name
	Removing  State = "removing"  // the image lacks it, and the cluster has it still
	Omitted   State = "omitted"   // the image lacks it; no report shows this
)

// Addon is the state of one addon or component.
type Addon struct {
	Name string `json:"name"`
	// Mode is an addon's mode, or "component".
	Mode  string `json:"mode"`
	State State  `json:"state"`
	// Error is the last error, or says what the state is due to.
	Error string `json:"error,omitempty"`
}

// IsAmiss reports whether the addon has yet to come to rest.
func (s Addon) IsAmiss() bool {
	return s.Error != "" || !slices.Contains([]State{Applied, Done, Disabled, Skipped}, s.State)
}

// urgency orders states, so that a component of several files shows that of the worst.
var urgency = []State{Applied, Disabled, Skipped, Differs, Repairing, Pending, Removing, Clash, Failed}

// IsWorse reports whether s is more worth showing than other.
func (s Addon) IsWorse(other Addon) bool {
	return slices.Index(urgency, s.State) > slices.Index(urgency, other.State) ||
		s.State == other.State && other.Error == ""
}
