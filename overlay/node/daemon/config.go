//go:build linux

package daemon

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/internal/yamldoc"
	"kiln/k3s"
	"kiln/overlay/config/cloudconfig"
	"kiln/overlay/config/plan"
	"kiln/overlay/node/sources"
	"kiln/overlay/node/supervisor"
)

const (
	supervisorFile = layout.StateDir + "/k3s.json"
	networkFile    = layout.StateDir + "/network.json"
	wantedFile     = layout.RunDir + "/wanted.json"
)

// reload translates the config afresh, sets up the host for it and tells the supervisor. With force,
// settings that cannot be taken back may change.
func (d *Daemon) reload(ctx context.Context, force bool) {
	local := sources.Read(d.host.Root)
	data := d.followData(ctx, local)
	onDisk, err := d.handWritten()
	all := local.With(data.sources)
	d.sources, d.unread = sourceNames(all, onDisk), data.unread
	// The translation alone judges what a fault means for k3s, so it is told of all that cannot be read.
	unreadable := slices.Concat(d.bootFaults, local.Faults)
	if err != nil {
		unreadable.Add(diag.Pos{File: k3s.DropinDir}, err)
	}
	for _, fault := range unreadable {
		all = append(all, plan.Source{Name: fault.File, Err: fault})
	}
	p := cloudconfig.Translate(all, d.image, onDisk...)
	d.faults = slices.Concat(data.warnings, p.Diagnostics, p.CheckLogin(diag.Pos{}))
	if p.K3sWaits() && d.supervisor.Current != nil {
		d.faults.Warnf(diag.Pos{}, "k3s cannot start on this config, so the last valid one stays in force")
	}
	d.plan = d.network.Choose(ctx, d.hostPlan(all, p))
	d.hostFaults = d.host.Apply(ctx, d.plan)

	d.noteRename()
	name := d.wantedName(d.plan)
	d.note(store.Save(d.path(wantedFile), p.K3s.Config))
	var setup *supervisor.Setup
	if !p.K3sWaits() && d.unread == nil {
		setup = supervisor.NewSetup(p.K3s.Config, name, d.readRegistries())
		d.note(store.Mirror(d.path(k3s.DropinDir), k3s.DropinPrefix+"*", p.K3s.Dropins, 0o600))
	}
	d.supervisor.Want(setup, force)

	// The host keeps the name that k3s knows it by.
	if target := d.supervisor.Target(); target != nil && !target.AllowsHostname(name) {
		name = d.host.RememberedName()
	}
	d.hostname = name
	d.note(d.host.SetName(name, d.plan.FQDN))
}

// note reports a fault of the node's own, which does not make the config invalid.
func (d *Daemon) note(err error) {
	if fault, ok := errors.AsType[diag.Diagnostic](err); ok {
		d.faults = append(d.faults, fault)
	} else if err != nil {
		d.faults.Warnf(diag.Pos{}, "%v", err)
	}
}

// handWritten returns k3s's config files, less those that an earlier config wrote: they follow the new one.
func (d *Daemon) handWritten() ([]k3s.File, error) {
	files, err := k3s.ReadFiles(d.path(k3s.ConfigDir))
	for i := range files {
		files[i].Edit = d.host.Edit(files[i].Path)
	}
	return slices.DeleteFunc(files, func(f k3s.File) bool {
		return strings.HasPrefix(f.Path, k3s.DropinDir+"/"+k3s.DropinPrefix) || f.Edit == nil && d.host.Wrote(f.Path, f.Data)
	}), err
}

// readRegistries returns registries.yaml, whether the host has just written it or somebody else has.
// The translation has checked it.
func (d *Daemon) readRegistries() []byte {
	text, err := yamldoc.ReadFile(d.path(k3s.RegistriesFile))
	if err == nil {
		text, err = yamldoc.Text(text)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		d.note(err)
	}
	return text
}

func sourceNames(all []plan.Source, onDisk []k3s.File) []string {
	names := []string{}
	for _, source := range all {
		names = append(names, source.Name)
	}
	for _, file := range onDisk {
		names = append(names, file.Path)
	}
	return names
}

// Running returns what k3s was last started on, or nil.
func Running() (*supervisor.Setup, error) { return supervisor.Running(supervisorFile) }

// Config returns the k3s config that the sources ask for or, if running is set, the one that k3s runs on.
func Config(running bool) (*k3s.Config, error) {
	var config *k3s.Config
	var err error
	if running {
		var setup *supervisor.Setup
		if setup, err = Running(); setup != nil {
			config = setup.Config
		}
	} else {
		err = store.Load(wantedFile, &config)
	}
	switch {
	case errors.Is(err, os.ErrPermission):
		return nil, errNeedsRoot
	case err == nil && config == nil && running:
		return nil, errors.New("k3s has not been started yet")
	case err == nil && config == nil:
		return nil, errNoDaemon
	}
	return config, err
}
