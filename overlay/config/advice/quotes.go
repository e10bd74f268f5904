package advice

import (
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"kiln/internal/diag"
	"kiln/overlay/config/draft"
)

const curlyAdvice = `has typographic (curly) quotes round a value, and they become part of it; retype them as " or '`

var (
	curlyValue = regexp.MustCompile(`^([\w./-]+=|--[\w-]+ )?[“”„‘’]`)
	curlyLine  = regexp.MustCompile(`^\s*((- |export )?[\w+-]+(: +|=)|- )[“”„‘’]`)
)

// OnQuotes finds the quotes that word processors and web pages put in.
func (a *Advisor) OnQuotes(n *yaml.Node) {
	if n.Kind == yaml.ScalarNode && n.Style == 0 && curlyValue.MatchString(n.Value) {
		a.Warnf(diag.Pos{File: a.Part.Layer.File, Line: n.Line}, "this line %s", curlyAdvice)
	}
	for _, child := range n.Content {
		a.OnQuotes(child)
	}
}

// OnQuotesInFile does the same for a file of k3s's settings.
func (a *Advisor) OnQuotesInFile(f draft.File) {
	number := 0
	for line := range strings.Lines(string(f.Content)) {
		if number++; strings.Contains(line, "\xe2\x80") && curlyLine.MatchString(line) {
			a.Warnf(f.Place(number), "%s %s", f.Path, curlyAdvice)
		}
	}
}
