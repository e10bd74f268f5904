package addon

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strconv"
	"strings"

	"kiln/internal/diag"
	"kiln/internal/kubeobject"
	"kiln/internal/manifest"
)

const hookAnnotation = "helm.sh/hook"

// maxJobName is the limit on the label in which a Job's pods carry its name.
const maxJobName = 63

func isHook(o object) bool { return o.Get("metadata", "annotations", hookAnnotation) != nil }

// hookAt reports whether an object is a hook for an event such as "pre-install".
func hookAt(o object, event string) bool {
	names := strings.Split(strings.ToLower(o.Text("metadata", "annotations", hookAnnotation)), ",")
	return slices.ContainsFunc(names, func(name string) bool { return strings.TrimSpace(name) == event })
}

// hookOn reports whether an object is a hook before or after an action such as "install".
func hookOn(o object, action string) bool {
	return hookAt(o, "pre-"+action) || hookAt(o, "post-"+action)
}

// installable drops the hooks that a first install would not run. The chart is rendered as a first
// install, and an upgrade hook commonly fails where there is nothing to upgrade.
func installable(objects []object, findings *diag.List) []object {
	return slices.DeleteFunc(objects, func(o object) bool {
		if !isHook(o) || hookOn(o, "install") {
			return false
		}
		if hookOn(o, "upgrade") && isTask(o) {
			findings.Warnf(o.At(), "%s %s is a hook for upgrades alone, and is left out; "+
				"if the chart needs it, set chart.install: cluster", o.Kind(), o.Name())
		}
		return true
	})
}

func isTask(o object) bool { return o.IsBuiltIn() && (o.Kind() == "Job" || o.Kind() == "Pod") }

// hook is an object that Helm would make before or after the rest of its chart.
type hook struct {
	object
	postInstall, postUpgrade bool
}

// adoptHooks makes ordinary objects of hooks. It returns all objects, and the hooks in Helm's order.
func (r *renderer) adoptHooks(objects []object) ([]object, []hook) {
	marked := slices.DeleteFunc(slices.Clone(objects), func(o object) bool { return !isHook(o) })
	if len(marked) == 0 {
		return objects, nil
	}
	whole := r.encode(objects...)
	slices.SortStableFunc(marked, func(a, b object) int {
		return cmp.Or(cmp.Compare(hookWeight(a), hookWeight(b)), strings.Compare(a.Name(), b.Name()))
	})
	var hooks []hook
	for _, o := range marked {
		h := hook{object: o, postInstall: !hookAt(o, "pre-install"), postUpgrade: !hookAt(o, "pre-upgrade")}
		if !hookOn(o, "upgrade") {
			h.postUpgrade = h.postInstall
		}
		hooks = append(hooks, h)
		if isTask(o) {
			// A new name is a new run, so that of an upgrade hook follows the whole release.
			text := whole
			if !hookOn(o, "upgrade") {
				text = r.encode(o)
			}
			if hookAt(o, "pre-install") && hookAt(o, "post-install") {
				again := o
				again.Body = maps.Clone(o.Body)
				again.Body["metadata"] = maps.Clone(o.Map("metadata"))
				adoptTask(again, "post"+text)
				objects, hooks = append(objects, again), append(hooks, hook{again, true, true})
			}
			adoptTask(o, text)
		}
		for _, key := range []string{hookAnnotation, hookAnnotation + "-weight", hookAnnotation + "-delete-policy"} {
			delete(o.Map("metadata", "annotations"), key)
		}
	}
	return objects, hooks
}

func hookWeight(o object) int {
	weight, _ := strconv.Atoi(o.Text("metadata", "annotations", hookAnnotation+"-weight")) // Helm too takes 0
	return weight
}

// adoptTask gives a Job or Pod, which cannot be changed, a name with the hash of text.
func adoptTask(o object, text string) {
	suffix := "-" + shortHash(o.Name()+text)
	stem := o.Name()[:min(len(o.Name()), maxJobName-len(suffix))]
	o.Map("metadata")["name"] = strings.TrimRight(stem, "-.") + suffix
	// k3s would make a Job that has been cleaned up anew at each start.
	delete(o.Map("spec"), "ttlSecondsAfterFinished")
}

func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:4])
}

// hookGroup is what one file of hooks holds. A node applies it once the one before it has ended.
type hookGroup struct {
	manifest.Hook
	objects []object
}

// stage parts an addon's objects, of which the user wrote some, into groups of hooks and the rest.
func (in installation) stage(addon string, objects, written []object) (groups []hookGroup, rest []object) {
	rest = slices.Clone(objects)
	take := func(wanted func(object) bool) (taken []object) {
		rest = slices.DeleteFunc(rest, func(o object) bool {
			if wanted(o) {
				taken = append(taken, o)
			}
			return wanted(o)
		})
		return taken
	}
	// Hooks may need what would be there before `helm install`. A custom resource may need the chart.
	if slices.ContainsFunc(in.hooks, func(h hook) bool { return !h.postInstall || !h.postUpgrade }) {
		early := map[kubeobject.Identity]bool{}
		for _, o := range slices.Concat(written, in.crds) {
			early[o.Identity()] = o.IsBuiltIn()
		}
		if first := take(func(o object) bool { return early[o.Identity()] || o.Kind() == "Namespace" }); first != nil {
			groups = append(groups, hookGroup{manifest.Hook{Name: addon + "-hook-0"}, first})
		}
	}
	var open *hookGroup
	for _, h := range in.hooks {
		same := func(o object) bool { return o.Identity() == h.Identity() }
		// Of an object that a chart has twice, the earlier counts.
		if h.postInstall && countFunc(in.objects, same) > 1 {
			continue
		}
		taken := take(same)
		if taken == nil {
			continue
		}
		if open == nil || open.Task != "" || open.PostInstall != h.postInstall || open.PostUpgrade != h.postUpgrade {
			groups = append(groups, hookGroup{Hook: manifest.Hook{PostInstall: h.postInstall, PostUpgrade: h.postUpgrade}})
			open = &groups[len(groups)-1]
		}
		open.objects = append(open.objects, taken...)
		open.Name, open.Task = addon+"-hook-"+shortHash(h.Identity().String()), taskPath(h.object)
	}
	return groups, rest
}

func countFunc(objects []object, f func(object) bool) int {
	return len(objects) - len(slices.DeleteFunc(slices.Clone(objects), f))
}

// taskPath returns where the API keeps a Job or Pod, or "" for any other object.
func taskPath(o object) string {
	below := "/namespaces/" + o.Text("metadata", "namespace")
	switch {
	case !isTask(o):
		return ""
	case o.Kind() == "Job":
		return "/apis/batch/v1" + below + "/jobs/" + o.Name()
	}
	return "/api/v1" + below + "/pods/" + o.Name()
}
