// Package config translates config sources to a plan. It reads the keys of k3OS, of cloud-init
// and of kiln itself, in any mix.
package config

import (
	"cmp"
	"slices"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/k3s"
	"kiln/overlay/config/network"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/value"
)

// Translate reads sources, later over earlier, for a node that runs image and already has the k3s
// config files onDisk. With a nil image no component counts as omitted. Faults are in the plan's Diagnostics.
func Translate(sources []plan.Source, image *manifest.Manifest, onDisk ...k3s.File) *plan.Plan {
	t := read(sources, image)
	if t.refuseVendorData {
		t = read(slices.DeleteFunc(slices.Clone(sources), func(s plan.Source) bool { return s.Kind == plan.VendorData }), image)
	}
	t.finishUsers()
	t.finishHost()
	t.finishNetwork()
	t.plan.K3s.Broken = !t.report.Clean(t.finishMounts) || t.plan.K3s.Broken
	t.finishServiceFiles()
	t.finishCommands()
	t.finishK3s(onDisk)
	t.finishJoin()
	t.finishLostFiles()
	t.warnOfUnreadFiles()
	t.finishFiles()
	t.plan.Diagnostics = t.sortedDiagnostics()
	return &t.plan
}

// translator holds what the sources read so far have said.
type translator struct {
	plan   plan.Plan
	report value.Report
	image  *manifest.Manifest
	part   *part
	// parts are all that were read, in order.
	parts []*part
	// sources are all that are to be read. instance holds the variables of their templates, once one needs them.
	sources  []plan.Source
	instance map[string]any
	// room is how many more bytes the current source may unpack to.
	room int
	// advised counts the bytes that were searched for things to advise on.
	advised          int
	refuseVendorData bool

	names      names
	users      accounts
	host       host
	network    network.Config
	commands   commands
	mounts     mounts
	files      files
	registries mergedRegistries
	// signs are what looks meant to join a cluster and was not read.
	signs []sign
}

// part is a source, or one part of a multipart source.
type part struct {
	layer k3s.Layer
	// appends says that its lists add to earlier ones, where they would replace them.
	appends bool
}

func read(sources []plan.Source, image *manifest.Manifest) *translator {
	t := &translator{image: image, sources: sources}
	t.users.get(layout.LoginUser)
	for _, source := range sources {
		t.readSource(source)
	}
	return t
}

// startPart begins a source or a part of one.
func (t *translator) startPart(name string) {
	t.part = &part{layer: k3s.Layer{File: name}}
	t.parts = append(t.parts, t.part)
}

// vital makes k3s wait if read finds an error.
func (t *translator) vital(read func(value.Value)) func(value.Value) {
	return func(v value.Value) {
		if !v.Clean(func() { read(v) }) {
			t.plan.K3s.Broken = true
		}
	}
}

// holdK3s reports a fault for which k3s waits.
func (t *translator) holdK3s(at diag.Pos, format string, args ...any) {
	t.report.Errorf(at, format, args...)
	t.plan.K3s.Broken = true
}

// order numbers the sources by name, from the lowest.
func (t *translator) order() map[string]int {
	order := map[string]int{}
	for i, p := range slices.Backward(t.parts) {
		order[p.layer.File] = i + 1
	}
	return order
}

// sortedDiagnostics orders the findings by source and line, as someone mending the files wants them.
func (t *translator) sortedDiagnostics() diag.List {
	order := t.order()
	slices.SortStableFunc(t.report.List, func(a, b diag.Diagnostic) int {
		return cmp.Or(cmp.Compare(order[a.File], order[b.File]), cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	return slices.Compact(t.report.List)
}

// list is a list that a later part replaces whole, and that one part may add to.
type list[T any] struct {
	items []T
	from  *part
	at    diag.Pos
}

func (l *list[T]) set(from *part, v value.Value, items []T) {
	if l.from != from && !from.appends {
		l.items = nil
	}
	l.items, l.from, l.at = append(l.items, items...), from, v.At
}

// into returns a reader that sets l. A list of which nothing could be read leaves the earlier one in force.
func into[T any](t *translator, l *list[T], read func(value.Value) []T) func(value.Value) {
	return func(v value.Value) {
		if items := read(v); len(items) > 0 || v.IsList() && v.IsEmpty() {
			l.set(t.part, v, items)
		}
	}
}

// entry returns the value of a key, which it adds if need be.
func entry[K comparable, V any](m *map[K]*V, key K) *V {
	if *m == nil {
		*m = map[K]*V{}
	}
	if (*m)[key] == nil {
		(*m)[key] = new(V)
	}
	return (*m)[key]
}
