package flags

import (
	_ "embed"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"kiln/internal/diag"
)

// The minor versions of Kubernetes that kubernetes.tsv was held against, and that it reaches to.
const (
	TestedMinor = 35
	newestMinor = 36
)

// The kinds of name in the table, beside a component's removed arguments under its -arg flag.
const (
	Gate   = "gate"
	Plugin = "plugin"
)

// Life gives the minor versions of Kubernetes in which a name came, went, and was locked to one
// value. Zero is long ago for the first, and not yet for the others.
type Life struct {
	Added, Removed, Locked int
	LockedTo               bool
}

//go:embed kubernetes.tsv
var kubernetesTSV string

// Lives returns the table by kind and name.
var Lives = sync.OnceValue(func() map[string]map[string]Life {
	table := map[string]map[string]Life{}
	for _, row := range strings.Split(strings.TrimSpace(kubernetesTSV), "\n")[1:] {
		cells := strings.Fields(row)
		minor := func(i int) int {
			n, _ := strconv.Atoi(cells[i])
			return n
		}
		if table[cells[0]] == nil {
			table[cells[0]] = map[string]Life{}
		}
		table[cells[0]][cells[1]] = Life{minor(2), minor(3), minor(4), cells[5] == "true"}
	}
	return table
})

// Kubernetes checks what an -arg flag hands to a component.
type Kubernetes struct {
	// Minor is 0 if the version is not known.
	Minor int
	// Runs says that the component is sure to start, and so to exit on a fault.
	Runs  bool
	Found *diag.List
}

// Check reports the arguments, feature gates and admission plugins that the component would exit on.
func (k Kubernetes) Check(u Use) {
	_, value, _ := strings.Cut(u.Value, "=")
	name := ArgName(u.Value)
	flag := strings.Replace(u.Flag.Name, "kube-controller-arg", "kube-controller-manager-arg", 1)
	if life, listed := Lives()[flag][name]; listed {
		k.checkRemoved(u, "argument", name, life)
	}
	for item := range strings.SplitSeq(value, ",") {
		switch item = strings.TrimSpace(item); {
		case item == "":
		case name == "feature-gates":
			k.checkGate(u, item)
		case name == "enable-admission-plugins" || name == "disable-admission-plugins":
			k.checkName(u, Plugin, "admission plugin", item)
		}
	}
}

func (k Kubernetes) checkGate(u Use, item string) {
	name, value, _ := strings.Cut(strings.TrimPrefix(item, "kube:"), "=")
	name = strings.TrimSpace(name)
	on, err := strconv.ParseBool(strings.TrimSpace(value))
	if err != nil {
		k.report(u, k.Runs, "takes feature gates as Name=true or Name=false, with commas between, not %.60q", item)
		return
	}
	if life, ok := k.checkName(u, Gate, "feature gate", name); ok && k.reached(life.Locked) && on != life.LockedTo {
		k.report(u, k.sure(life.Locked), "sets the feature gate %s, which Kubernetes 1.%d locked to %t; "+
			"k3s exits on it, so remove it", name, life.Locked, life.LockedTo)
	}
}

// checkName returns a name's life, and whether Kubernetes has the name.
func (k Kubernetes) checkName(u Use, kind, noun, name string) (Life, bool) {
	life, listed := Lives()[kind][name]
	switch {
	case len(*k.Found) > maxFindings:
	case !listed && k.Minor <= newestMinor:
		k.report(u, false, "names the %s %.60q, which Kubernetes up to 1.%d does not have and exits on%s",
			noun, name, newestMinor, diag.Suggest(name, slices.Sorted(maps.Keys(Lives()[kind]))))
	case k.Minor != 0 && k.Minor < life.Added:
		k.report(u, false, "names the %s %s, which came with Kubernetes 1.%d, and this image has 1.%d; "+
			"k3s exits on it, so remove it", noun, name, life.Added, k.Minor)
	case listed:
		return life, !k.checkRemoved(u, noun, name, life)
	}
	return life, false
}

func (k Kubernetes) checkRemoved(u Use, noun, name string, life Life) bool {
	if k.reached(life.Removed) {
		k.report(u, k.sure(life.Removed), "names the %s %s, which is removed from Kubernetes 1.%d and later; "+
			"k3s exits on it there, so remove it", noun, name, life.Removed)
	}
	return k.reached(life.Removed)
}

func (k Kubernetes) reached(minor int) bool { return minor != 0 && (k.Minor == 0 || k.Minor >= minor) }

// sure reports whether a change of that version was seen in a real k3s no newer than this one.
func (k Kubernetes) sure(minor int) bool {
	return k.Runs && minor <= TestedMinor && TestedMinor <= k.Minor
}

// maxFindings bounds the search for near names.
const maxFindings = 200

func (k Kubernetes) report(u Use, fatal bool, format string, args ...any) {
	if fatal {
		k.Found.Errorf(u.At, u.Flag.Name+" "+format, args...)
	} else {
		k.Found.Warnf(u.At, u.Flag.Name+" "+format, args...)
	}
}
