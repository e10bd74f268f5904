package config

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/overlay/config/plan"
)

var (
	// includeStart does not take a comment such as "#include the keys" for the mark.
	includeStart = regexp.MustCompile(`(?i)^\s*#include(-once)?[ \t]*(\r?\n|$|\w+://|/)`)
	includeMark  = regexp.MustCompile(`(?i)^#include(-once)?`)
)

// readIncludes reads a list of URLs. Their content is among the sources if the node has fetched it.
func (t *translator) readIncludes(text string, depth int) {
	whole, once, number := t.part, false, 0
	for line := range strings.Lines(text) {
		t.part, line, number = whole, strings.TrimSpace(line), number+1
		if mark := includeMark.FindStringSubmatch(line); mark != nil {
			line, once = strings.TrimSpace(line[len(mark[0]):]), mark[1] != ""
		}
		at := diag.Pos{File: whole.layer.File, Line: number}
		if line != "" && line[0] != '#' && !t.include(plan.Include{URL: line, Once: once}, at, depth) {
			return
		}
	}
}

// include reads one URL, and reports whether to go on.
func (t *translator) include(include plan.Include, at diag.Pos, depth int) bool {
	u, err := url.Parse(include.URL)
	if err != nil || !plan.CanRead(u) {
		t.holdK3s(at, "a line of #include must be one URL that starts with http://, https:// or file://")
		return false
	}
	if !slices.ContainsFunc(t.plan.Includes, func(i plan.Include) bool { return i.URL == include.URL }) {
		if len(t.plan.Includes) == plan.MaxIncludes {
			t.holdK3s(at, "is past the limit of %d included URLs", plan.MaxIncludes)
			return false
		}
		t.plan.Includes = append(t.plan.Includes, include)
	}
	i := slices.IndexFunc(t.sources, func(s plan.Source) bool { return s.Kind == plan.Included && s.URL == include.URL })
	if i < 0 {
		t.report.Warnf(at, "what %s holds has not been seen, so it is neither shown nor checked; "+
			"a node fetches it before k3s starts",
			plan.ShowURL(u))
		return true
	}
	content := t.sources[i]
	if t.room -= len(content.Data); t.room < 0 {
		t.room = 0
		t.unreadable(errTooLarge)
		return false
	}
	if !t.startInner(content.Name) {
		return false
	}
	t.readUserData(content.Data, depth)
	return true
}
