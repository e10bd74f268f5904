package userdata

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/overlay/config/draft"
	"kiln/overlay/config/plan"
)

var (
	// includeStart does not take a comment such as "#include the keys" for the mark.
	includeStart = regexp.MustCompile(`(?i)^\s*#include(-once)?[ \t]*(\r?\n|$|\w+://|/)`)
	includeMark  = regexp.MustCompile(`(?i)^#include(-once)?`)
)

// readIncludes reads a list of URLs. Their content is among the sources if the node has fetched it.
func (r *Reader) readIncludes(text string, depth int) {
	whole, once, number := r.Part, false, 0
	for line := range strings.Lines(text) {
		r.Part, line, number = whole, strings.TrimSpace(line), number+1
		if mark := includeMark.FindStringSubmatch(line); mark != nil {
			line, once = strings.TrimSpace(line[len(mark[0]):]), mark[1] != ""
		}
		at := diag.Pos{File: whole.Layer.File, Line: number}
		if line != "" && line[0] != '#' && !r.include(plan.Include{URL: line, Once: once}, at, depth) {
			return
		}
	}
}

// include reads one URL, and reports whether to go on.
func (r *Reader) include(include plan.Include, at diag.Pos, depth int) bool {
	u, err := url.Parse(include.URL)
	if err != nil || !plan.CanRead(u) {
		r.HoldK3s(at, "a line of #include must be one URL that starts with http://, https:// or file://")
		return false
	}
	if !slices.ContainsFunc(r.Plan.Includes, func(i plan.Include) bool { return i.URL == include.URL }) {
		if len(r.Plan.Includes) == plan.MaxIncludes {
			r.HoldK3s(at, "is past the limit of %d included URLs", plan.MaxIncludes)
			return false
		}
		r.Plan.Includes = append(r.Plan.Includes, include)
	}
	i := slices.IndexFunc(r.Sources, func(s plan.Source) bool { return s.Kind == plan.Included && s.URL == include.URL })
	if i < 0 {
		r.Warnf(at, "what %s holds has not been seen, so it is neither shown nor checked; "+
			"a node fetches it before k3s starts",
			plan.ShowURL(u))
		return true
	}
	content := r.Sources[i]
	if r.Room -= len(content.Data); r.Room < 0 {
		r.Room = 0
		r.Unreadable(draft.ErrTooLarge)
		return false
	}
	if !r.startInner(content.Name) {
		return false
	}
	r.readUserData(content.Data, depth)
	return true
}
