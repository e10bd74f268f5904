package config

import (
	_ "embed"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"kiln/internal/diag"
	"kiln/k3s"
	"kiln/overlay/config/value"
)

const curlyAdvice = `has typographic (curly) quotes round a value, and they become part of it; retype them as " or '`

var (
	curlyValue = regexp.MustCompile(`^([\w./-]+=|--[\w-]+ )?[“”„‘’]`)
	curlyLine  = regexp.MustCompile(`^\s*((- |export )?[\w+-]+(: +|=)|- )[“”„‘’]`)
)

// warnOfCurlyQuotes finds the quotes that word processors and web pages put in.
func (t *translator) warnOfCurlyQuotes(n *yaml.Node) {
	if n.Kind == yaml.ScalarNode && n.Style == 0 && curlyValue.MatchString(n.Value) {
		t.report.Warnf(diag.Pos{File: t.part.layer.File, Line: n.Line}, "this line %s", curlyAdvice)
	}
	for _, child := range n.Content {
		t.warnOfCurlyQuotes(child)
	}
}

// warnOfCurlyLines does the same for a file of k3s's settings.
func (t *translator) warnOfCurlyLines(f file) {
	number := 0
	for line := range strings.Lines(string(f.Content)) {
		if number++; strings.Contains(line, "\xe2\x80") && curlyLine.MatchString(line) {
			t.report.Warnf(f.place(number), "%s %s", f.Path, curlyAdvice)
		}
	}
}

// placeholder matches the tokens of kiln's and k3s's examples, and what people write for "fill this in".
var placeholder = regexp.MustCompile(`(?i)(replace|change)[-_ ]?(this|me|with)|^(<.*>|\$\{.*\}|\{\{.*\}\}|x{3,}|\.\.\.)$|` +
	`^((my|your|a|the|some|node|k3s|long|super|shared|secret)[-_ ]?)+(secret|token)([-_ ]?(goes|here))*$|` +
	`^((?-i:SECRET|TOKEN)|12345|todo|placeholder)$`)

func (t *translator) warnOfPlaceholders(config *k3s.Config) {
	for _, name := range []string{"token", "agent-token"} {
		if placeholder.MatchString(config.Value(name)) {
			t.report.Warnf(config.Settings[name].Pos, "%s is an example's placeholder, which anyone can guess; "+
				"make one with `openssl rand -hex 32`, and give the same to every node", name)
		}
	}
}

// zoneList holds the names of the tz database, so that the answer does not depend on what the machine
// that asks has installed. An old name is followed by the zone that it stands for.
//
//go:embed zones.txt
var zoneList string

var timezoneForm = regexp.MustCompile(`^[A-Za-z][\w+-]*(/[\w+-]+){0,2}$`)

// timezone returns a zone's name as a node has it: Debian leaves old names out.
func timezone(v value.Value) string {
	zone := v.Match(timezoneForm, "a time zone such as Europe/Berlin")
	var known []string
	for line := range strings.Lines(zoneList) {
		if names := strings.Fields(line); names[0] != "#" {
			if strings.EqualFold(names[0], zone) {
				return names[len(names)-1]
			}
			known = append(known, names[0])
		}
	}
	if zone != "" {
		v.Warnf("is not a time zone that kiln knows, and a node that lacks it stays on UTC%s", diag.Suggest(zone, known))
	}
	return zone
}
