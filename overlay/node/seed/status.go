package seed

import (
	"cmp"
	"slices"
	"strings"

	"kiln/internal/diag"
)

// State says where an addon or component stands.
type State string

// The states.
const (
	Pending   State = "pending"   // k3s has not applied the file yet, or a hook or Helm is at work
	Applied   State = "applied"   // the cluster has this image's version
	Failed    State = "failed"    // k3s cannot apply the file, or a hook or release has failed
	Repairing State = "repairing" // an enforced object was changed or deleted
	Seeded    State = "seeded"    // a once addon is now somebody else's
	Differs   State = "differs"   // the cluster has another server's version
	Disabled  State = "disabled"  // the node's config disables it
	Skipped   State = "skipped"   // a .skip file hides it from k3s
	Clash     State = "clash"     // a hand-placed manifest has its name
	Removing  State = "removing"  // the image lacks it, and the cluster has it still

	omitted State = "omitted"
)

// Status is the state of one addon or component.
type Status struct {
	Name string `json:"name"`
	// Mode is an addon's mode, or "component".
	Mode  string `json:"mode"`
	State State  `json:"state"`
	// Error is the last error, or says what the state is due to.
	Error string `json:"error,omitempty"`
}

func (s Status) isAmiss() bool {
	return s.Error != "" || !slices.Contains([]State{Applied, Seeded, Disabled, Skipped}, s.State)
}

// urgency orders states, so that a component of several files shows that of the worst.
var urgency = []State{Applied, Disabled, Skipped, Differs, Repairing, Pending, Removing, Clash, Failed}

// statusList gathers the states of files into those of addons and components.
type statusList []Status

func (l *statusList) add(f file, state State, note string) {
	status := Status{Name: cmp.Or(f.Sequence, f.name()), Mode: f.Mode, State: state, Error: printable(note)}
	if f.Component != "" {
		status.Name, status.Mode = f.Component, "component"
		// k3s's own roles are worth a line only when they fail.
		if state != Failed && state != Clash && !isComponent(f.Component) {
			return
		}
	}
	i := slices.IndexFunc(*l, func(other Status) bool { return other.Name == status.Name })
	switch {
	case state == omitted:
	case i < 0:
		*l = append(*l, status)
	case slices.Index(urgency, state) > slices.Index(urgency, (*l)[i].State),
		state == (*l)[i].State && (*l)[i].Error == "":
		(*l)[i] = status
	}
}

// maxNote keeps a message that names every object of a large addon from filling the screen.
const maxNote = 600

func printable(note string) string {
	if len(note) > maxNote {
		note = strings.ToValidUTF8(note[:maxNote], "") + "…"
	}
	return diag.Printable(note)
}
