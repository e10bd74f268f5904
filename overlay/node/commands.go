//go:build linux

package node

import (
	"context"
	"reflect"
	"strings"
	"sync"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/overlay/config/plan"
)

const renameFile = layout.StateDir + "/rename.json"

// rename records that one of the config's commands named the host, as many k3OS configs do.
type rename struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// commandRun is the config's commands, run beside the loop.
type commandRun struct {
	// plan is the last whose commands were begun in all phases.
	plan *plan.Plan
	// name is what the config called the host when they began.
	name string
	// faults gets the outcome. It is nil unless commands are running, or their outcome is still to be taken.
	faults chan diag.List
	group  sync.WaitGroup
}

// startCommands begins what is due in the given phases.
func (d *Daemon) startCommands(ctx context.Context, phases ...plan.Phase) {
	p, outcome := d.plan, make(chan diag.List, 1)
	d.commands.faults, d.commands.name = outcome, configuredName(p)
	d.commands.group.Go(func() {
		var faults diag.List
		for _, phase := range phases {
			faults = append(faults, d.host.RunCommands(ctx, p, phase)...)
		}
		outcome <- faults
		d.wake.Raise()
	})
}

// endCommands takes their outcome, and reads what they did to the config.
func (d *Daemon) endCommands(ctx context.Context, faults diag.List) {
	d.commandFaults = append(d.commandFaults, faults...)
	d.reload(ctx, false)
	d.commands.faults = nil
}

// runDueCommands starts the commands that k3s has to wait for, if they may start, and reports whether it must wait.
func (d *Daemon) runDueCommands(ctx context.Context, mayStart bool) (running bool) {
	select {
	case faults := <-d.commands.faults:
		d.endCommands(ctx, faults)
	default:
	}
	last := d.commands.plan
	due := last == nil || last.InstanceID != d.plan.InstanceID || !reflect.DeepEqual(last.Commands, d.plan.Commands)
	if due && mayStart && d.commands.faults == nil && len(d.plan.Commands) > 0 {
		d.commands.plan = d.plan
		// The early phases are still due if their source has come late.
		d.startCommands(ctx, plan.PhaseInit, plan.PhaseBoot, plan.PhaseRun)
	}
	return d.commands.faults != nil
}

// noteRename must come before the host is named again, which would undo what a command did.
func (d *Daemon) noteRename() {
	if name, err := d.host.System.Hostname(); err == nil && d.commands.faults != nil && name != d.hostname {
		d.note(store.Save(d.path(renameFile), rename{d.commands.name, name}))
	}
}

func configuredName(p *plan.Plan) string {
	for _, file := range p.Files {
		words := strings.Fields(string(file.Content))
		if file.Path == "/etc/hostname" && p.Hostname == "" && len(words) == 1 {
			return words[0]
		}
	}
	return p.Hostname
}

func (d *Daemon) wantedName(p *plan.Plan) string {
	var renamed rename
	d.note(store.Load(d.path(renameFile), &renamed))
	name := configuredName(p)
	switch {
	case renamed.To != "" && renamed.From == name:
		return renamed.To
	case name == "":
		return d.host.RememberedName()
	}
	return name
}
