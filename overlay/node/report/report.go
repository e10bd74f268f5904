// Package report says how a node is doing. A report holds no secret.
package report

import (
	"fmt"
	"strings"

	"kiln/internal/diag"
	"kiln/internal/fleet"
	"kiln/overlay/node/addons/status"
	"kiln/overlay/node/supervisor"
)

// Report is the state of a node.
type Report struct {
	Hostname  string   `json:"hostname"`
	Addresses []string `json:"addresses"`
	Image     Image    `json:"image"`
	K3s       K3s      `json:"k3s"`
	Upgrade   Upgrade  `json:"upgrade"`
	// Sources are the config's sources, in rising priority.
	Sources     []string       `json:"sources"`
	Diagnostics diag.List      `json:"diagnostics"`
	Addons      []status.Addon `json:"addons"`
}

// Image says what the node booted.
type Image struct {
	Name     string `json:"name"`
	Version  string `json:"version"`
	Slot     string `json:"slot"`
	RootHash string `json:"rootHash"`
}

// Upgrade says where the node stands between images.
type Upgrade struct {
	// Phase says what an upgrade is doing, before its trial or after it.
	Phase string `json:"phase,omitempty"`
	// Trial is set while the running image is not the default.
	Trial *Trial `json:"trial,omitempty"`
	// Previous is the image that a rollback would go to.
	Previous string         `json:"previous,omitempty"`
	Last     *fleet.Outcome `json:"last,omitempty"`
	// DeadlineSeconds is what the config allows the next trial, or 0 for the default.
	DeadlineSeconds int `json:"deadlineSeconds,omitempty"`
}

// Trial is a trial under way.
type Trial struct {
	Detail string `json:"detail"`
	// Fallback is the image that a reboot leads to.
	Fallback string `json:"fallback"`
}

func (u Upgrade) lines() []string {
	switch {
	case u.Trial != nil:
		return []string{"on trial: " + u.Trial.Detail, "a reboot now goes back to " + u.Trial.Fallback}
	case u.Phase != "":
		return []string{u.Phase}
	case u.Last == nil || u.Last.Result == fleet.Good && u.Last.Reason == "":
		return nil
	}
	return []string{fmt.Sprintf("to %s, %s: %s", u.Last.Image, u.Last.Result, u.Last.Reason)}
}

// K3s is the state of k3s.
type K3s struct {
	Version string           `json:"version"`
	Role    string           `json:"role,omitempty"`
	State   supervisor.State `json:"state"`
	Detail  string           `json:"detail,omitempty"`
	// Proven means that the running config has become the last good one.
	Proven bool `json:"proven"`
	// AsConfigured means that k3s runs on the config as it is written.
	AsConfigured bool `json:"asConfigured"`
}

// Summary is k3s's state as words that follow "k3s is".
func (k K3s) Summary() string {
	switch {
	case k.Detail == "":
		return string(k.State)
	case k.State == supervisor.StateWaiting:
		return string(k.State) + " " + k.Detail
	}
	return string(k.State) + ": " + k.Detail
}

type table struct{ strings.Builder }

// row adds one line for each value, with the heading on the first.
func (t *table) row(heading string, values ...string) {
	for _, value := range values {
		fmt.Fprintf(t, "%-10s %s\n", heading, diag.Printable(value))
		heading = ""
	}
}

func (t *table) head(r Report) {
	addresses := strings.Join(r.Addresses, " ")
	if addresses == "" {
		addresses = "none"
	}
	t.row("Name", r.Hostname)
	t.row("Addresses", addresses)
	t.row("Image", fmt.Sprintf("%s %s, slot %s", r.Image.Name, r.Image.Version, r.Image.Slot))
	t.row("Upgrade", r.Upgrade.lines()...)
	t.row("k3s", strings.TrimSpace(r.K3s.Version+" "+r.K3s.Role)+", "+r.K3s.Summary())
}

// String is the whole report.
func (r Report) String() string {
	var t table
	t.head(r)
	if r.Upgrade.Previous != "" && r.Upgrade.Trial == nil {
		t.row("Rollback", "to "+r.Upgrade.Previous)
	}
	t.row("Config", r.Sources...)
	var addons []string
	for _, a := range r.Addons {
		addons = append(addons, strings.TrimSuffix(fmt.Sprintf("%s (%s): %s: %s", a.Name, a.Mode, a.State, a.Error), ": "))
	}
	t.row("Addons", addons...)
	if len(r.Diagnostics) > 0 {
		t.WriteString("\n" + r.Diagnostics.String())
	}
	return t.String()
}

// bannerFaults is how many diagnostics fit on a screen with the rest.
const bannerFaults = 5

// Banner is the report as /etc/issue, which the console shows above its login prompt.
func (r Report) Banner() string {
	var t table
	t.WriteString("\n")
	t.head(r)
	var shown diag.List
	for _, severity := range []diag.Severity{diag.Error, diag.Warning} {
		for _, d := range r.Diagnostics {
			if d.Severity == severity && len(shown) < bannerFaults {
				shown = append(shown, d)
			}
		}
	}
	t.WriteString(shown.String())
	if more := len(r.Diagnostics) - len(shown); more > 0 {
		fmt.Fprintf(&t, "and %d more; see kiln-node status\n", more)
	}
	// agetty reads a backslash as the start of an escape.
	return strings.ReplaceAll(t.String(), `\`, `\\`) + "\n"
}
