package userdata

import (
	"errors"
	"maps"
	"regexp"

	"go.yaml.in/yaml/v3"

	"kiln/internal/diag"
	"kiln/overlay/config/draft"
	"kiln/overlay/config/jinja"
)

// fillIn fills in a Jinja template. Of one that fails, only what lets the owner in is read.
func (r *Reader) fillIn(template string) (jinja.Result, bool) {
	if r.instance == nil {
		r.instance = r.instanceData()
	}
	// A template can change the maps that it is given, so each gets a copy.
	variables := withAliases(r.instance)
	maps.Copy(variables, withAliases(submap(r.instance, "v1")))
	filled, fault := jinja.Render(template, variables)
	switch {
	case fault == nil && len(filled.Text)-len(template) <= r.Room:
		r.Room -= max(len(filled.Text)-len(template), 0)
		return filled, true
	case fault == nil:
		r.Unreadable(draft.ErrTooLarge)
	default:
		if fault.Missing != "" {
			fault.Reason = fault.Missing +
				" is not in the instance data; add it to the meta-data, or write `| default(…)` after it"
		}
		if !r.hasMetaData() {
			fault.Reason += " (no meta-data came with it)"
		} else if imageVariable.MatchString(template) && r.imageKeys()["machine"] == jinja.Unknown {
			fault.Reason += " (a node knows its machine and kernel_release; here, give them in an instance-data.json)"
		}
		at := diag.Pos{File: r.Part.Layer.File, Line: fault.Line}
		r.HoldK3s(at, "the template cannot be filled in: %s", fault.Reason)
	}
	r.salvage([]byte(jinja.Unconditional(template)))
	return filled, false
}

var imageVariable = regexp.MustCompile(`\b(machine|kernel_release)\b`)

// renumber moves parsed documents, or the error in their place, to the lines that line gives.
func renumber(roots []*yaml.Node, err error, line func(int) int) error {
	if fault, ok := errors.AsType[diag.Diagnostic](err); ok {
		fault.Line = line(fault.Line)
		return fault
	}
	// Aliases share their nodes.
	seen := map[*yaml.Node]bool{}
	var walk func([]*yaml.Node)
	walk = func(list []*yaml.Node) {
		for _, n := range list {
			if !seen[n] {
				seen[n], n.Line = true, line(n.Line)
				walk(n.Content)
			}
		}
	}
	walk(roots)
	return err
}
