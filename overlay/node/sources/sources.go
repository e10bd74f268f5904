// Package sources finds the config that lies on a node's own disk.
package sources

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/yamldoc"
	"kiln/overlay/config/plan"
)

const (
	k3osBaked = "/k3os/system/config.yaml"
	k3osDir   = "/var/lib/rancher/k3os"
	// partitionDropins is the place to mend the config of a node that lets nobody in.
	partitionDropins = layout.ConfigMount + "/config.d"
	// stateDropins is the highest source, and the place to edit a running node's config.
	stateDropins = layout.StateDir + "/config.d"
)

// Dirs are the folders in which config can change while a node runs.
var Dirs = []string{layout.ConfigMount, partitionDropins, k3osDir, k3osDir + "/config.d", stateDropins}

// Local is the config on a node's disk. A data source ranks between Below and the config partition.
type Local struct {
	Below, Partition, Above []plan.Source
	// Cmdline is the kernel's command line, which is also among Below.
	Cmdline string
	Faults  diag.List
	// Applied is nil unless kiln apply has sent a config.
	Applied *Applied

	root string
}

// Read reads the node whose root is at root.
func Read(root string) *Local {
	l := &Local{root: root}
	l.Below = slices.Concat(l.file(k3osBaked), l.file(layout.BakedConfig))
	for _, cmdline := range l.file("/proc/cmdline") {
		l.Cmdline = strings.TrimSpace(string(cmdline.Data))
		l.Below = append(l.Below, plan.Source{Name: cmdline.Name, Kind: plan.Cmdline, Data: cmdline.Data})
	}
	l.Partition = slices.Concat(l.folder(layout.ConfigMount, isMainConfig), l.folder(partitionDropins, isDropin))
	l.readApplied()
	l.Above = slices.Concat(
		l.folder(k3osDir, isMainConfig),
		l.folder(k3osDir+"/config.d", isDropin),
		l.folder(stateDropins, isDropin),
	)
	return l
}

// With returns all sources in rising priority, given those of the data source.
func (l *Local) With(fetched []plan.Source) []plan.Source {
	given := slices.Concat(fetched, l.Partition)
	if l.Applied != nil {
		given = append(slices.DeleteFunc(given, l.Applied.replaces), l.Applied.source())
	}
	return slices.Concat(l.Below, given, l.Above)
}

// isMainConfig also takes the names that the file gets on a desktop, where Notepad adds a hidden .txt.
func isMainConfig(name string) bool {
	name = strings.TrimSuffix(strings.ToLower(name), ".txt")
	return name == "config.yaml" || name == "config.yml"
}

// isDropin takes any name, as k3OS did, but for what editors and desktops leave behind.
func isDropin(name string) bool {
	name = strings.ToLower(name)
	return !strings.HasPrefix(name, ".") && !strings.HasPrefix(name, "#") && !strings.HasSuffix(name, "~") &&
		!slices.Contains([]string{".bak", ".orig", ".save", ".swp", ".tmp"}, path.Ext(name)) &&
		name != "desktop.ini" && name != "thumbs.db"
}

func (l *Local) folder(dir string, wanted func(name string) bool) []plan.Source {
	entries, err := os.ReadDir(filepath.Join(l.root, dir))
	l.note(dir, err)
	var found []plan.Source
	for _, entry := range entries {
		if wanted(entry.Name()) {
			found = append(found, l.file(path.Join(dir, entry.Name()))...)
		}
	}
	return found
}

func (l *Local) file(name string) []plan.Source {
	// Opening a pipe would hang.
	if info, err := os.Stat(filepath.Join(l.root, name)); err != nil || !info.Mode().IsRegular() {
		l.note(name, err)
		return nil
	}
	data, err := yamldoc.ReadFile(filepath.Join(l.root, name))
	if err != nil {
		l.note(name, err)
		return nil
	}
	return []plan.Source{{Name: name, Data: data}}
}

func (l *Local) note(name string, err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		l.Faults.Errorf(diag.Pos{File: name}, "cannot read it: %v", err)
	}
}
