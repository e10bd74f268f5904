package addons

import (
	"cmp"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/overlay/node/addons/manifests"
	"kiln/overlay/node/addons/status"
)

// statusList gathers the states of files into those of addons and components.
type statusList []status.Addon

func (w *watcher) add(list *statusList, f manifests.File, state status.State, note string) {
	entry := status.Addon{Name: cmp.Or(f.Sequence, f.Name()), Mode: f.Mode, State: state, Error: printable(note)}
	if f.Component != "" {
		entry.Name, entry.Mode = f.Component, "component"
		// k3s's own roles are worth a line only when they fail.
		if state != status.Failed && state != status.Clash && !w.IsComponent(f.Component) {
			return
		}
	}
	i := slices.IndexFunc(*list, func(other status.Addon) bool { return other.Name == entry.Name })
	switch {
	case state == status.Omitted:
	case i < 0:
		*list = append(*list, entry)
	case entry.IsWorse((*list)[i]):
		(*list)[i] = entry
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
