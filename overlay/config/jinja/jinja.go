// Package jinja fills in templates with gonja, set up as cloud-init sets up Jinja. A template reads
// no file, and gives the same text each time.
package jinja

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/nikolalohinski/gonja/v2/builtins"
	"github.com/nikolalohinski/gonja/v2/config"
	"github.com/nikolalohinski/gonja/v2/exec"
	"github.com/nikolalohinski/gonja/v2/loaders"
	"github.com/nikolalohinski/gonja/v2/nodes"
	"github.com/nikolalohinski/gonja/v2/parser"
	"github.com/nikolalohinski/gonja/v2/tokens"
)

// Unknown is the value of a variable that exists but is not at hand. A template cannot even test it.
var Unknown any = errUnknown

var errUnknown = errors.New("unknown")

// Fault says why a template cannot be filled in. Unlike gonja's errors, it quotes no value.
type Fault struct {
	Line int
	// Missing names the variable that has no value, if that is the cause.
	Missing string
	Reason  string
}

// Result is a template that has been filled in.
type Result struct {
	Text string
	// lines holds the template's line for each line of Text.
	lines []int
}

// Line returns the template's line for a line of Text.
func (r Result) Line(line int) int {
	if line < 1 || len(r.lines) == 0 {
		return line
	}
	return r.lines[min(line, len(r.lines))-1]
}

var tagStart = regexp.MustCompile(`\{[{%#]`)

// Render fills in a template. Printing a variable that is not in vars is a fault.
func Render(template string, vars map[string]any) (result Result, fault *Fault) {
	if !tagStart.MatchString(template) {
		return Result{Text: template}, nil
	}
	if len(template) > maxTemplate {
		return Result{}, &Fault{Reason: fmt.Sprintf("it is larger than the limit of %d MiB", maxTemplate>>20)}
	}
	r := &run{}
	defer func() {
		// gonja panics on such things as a division by zero.
		if recover() != nil {
			_ = r.failf("%s", badExpression)
		}
		if fault = r.fault; fault == nil {
			result = Result{r.text.String(), r.lines}
		}
	}()
	r.render(template, vars)
	return result, nil
}

const badExpression = "an expression cannot be worked out; check its names, filters and arguments"

// run is one rendering.
type run struct {
	// steps, bytes and depth are what it has used of the limits.
	steps, bytes, depth int
	fault               *Fault
	// line and node are where the work has got to.
	line int
	node nodes.Node

	text  strings.Builder
	lines []int
}

// failf records the first fault. Its error only serves to stop gonja.
func (r *run) failf(format string, args ...any) error {
	if r.fault == nil {
		r.fault = &Fault{Line: r.line, Reason: fmt.Sprintf(format, args...)}
	}
	return errors.New(r.fault.Reason)
}

func (r *run) render(template string, vars map[string]any) {
	settings := config.New()
	settings.TrimBlocks, settings.KeepTrailingNewline, settings.StrictUndefined = true, true, true
	environment := &exec.Environment{
		Context: r.globals(), Filters: r.checks(), ControlStructures: r.tags(),
		Tests: builtins.Tests, Methods: builtins.Methods,
	}
	list := r.instrument(tokens.LexAll(template, settings), environment.Filters)
	if r.fault != nil {
		return
	}
	// gonja takes only text for a template, so an empty one gets the nodes of the instrumented tokens.
	const name = "/template"
	loader := loaders.MustNewMemoryLoader(map[string]string{name: ""})
	stream := tokens.NewStream(list)
	root, err := parser.NewParser(name, stream, settings, loader, environment.ControlStructures).Parse()
	if err != nil || stream.IsError() {
		r.line = cmp.Or(stream.Current().Line, r.line)
		if syntax, ok := errors.AsType[*parser.SyntaxError](err); ok && syntax.Line > 0 {
			r.line = syntax.Line
		}
		_ = r.failf("its syntax is wrong; close each tag and block, " +
			"and put other braces between {%% raw %%} and {%% endraw %%}")
		return
	}
	t, err := exec.NewTemplate(name, settings, loader, environment)
	if err == nil {
		t.Root().Nodes = r.watch(root.Nodes)
		err = t.Execute(r, exec.NewContext(vars))
	}
	if err != nil {
		_ = r.failf("%s", badExpression)
	}
}

// Write takes the output, and notes where each of its lines comes from.
func (r *run) Write(p []byte) (int, error) {
	text, line := string(p), r.line
	if data, ok := r.node.(*nodes.Data); ok {
		trimmed, _, _ := strings.Cut(data.Data.Val, text)
		line += strings.Count(trimmed, "\n")
	}
	_, computed := r.node.(*nodes.Output)
	for piece := range strings.Lines(text) {
		if r.text.Len() == 0 || strings.HasSuffix(r.text.String(), "\n") {
			r.lines = append(r.lines, line)
		}
		if r.text.WriteString(piece); !computed {
			line++
		}
	}
	return len(p), nil
}

// missing names a variable that node uses and that has no value.
func missing(renderer *exec.Renderer, node nodes.Node) string {
	var parts []nodes.Node
	switch n := node.(type) {
	case *nodes.Name, *nodes.GetAttribute, *nodes.GetItem:
		if variableForm.MatchString(n.String()) && renderer.Eval(n).IsError() {
			return n.String()
		}
	case *nodes.Output:
		parts = []nodes.Node{n.Condition, n.Expression}
	case *nodes.FilteredExpression:
		parts = []nodes.Node{n.Expression}
	case *nodes.BinaryExpression:
		parts = []nodes.Node{n.Left, n.Right}
	}
	for _, part := range parts {
		if name := missing(renderer, part); name != "" {
			return name
		}
	}
	return ""
}

var variableForm = regexp.MustCompile(`^\w[\w.'"\[\]-]{0,100}$`)

var anyTag = regexp.MustCompile(`(?s)\{%[-+]?\s*(\w*).*?%\}|\{#.*?#\}`)

// Unconditional returns a template that cannot be filled in without its statements and comments,
// and without the text that they govern. Lines keep their numbers.
func Unconditional(template string) string {
	type span struct {
		start, end int
		tag        string
	}
	var cuts []span
	open := map[string][]int{}
	for _, at := range anyTag.FindAllStringSubmatchIndex(template, maxSteps) {
		cut := span{start: at[0], end: at[1]}
		if at[2] >= 0 {
			cut.tag = template[at[2]:at[3]]
		}
		if opener, ends := strings.CutPrefix(cut.tag, "end"); !ends {
			open[cut.tag] = append(open[cut.tag], cut.start)
		} else if starts := open[opener]; len(starts) > 0 {
			if open[opener] = starts[:len(starts)-1]; opener != "raw" {
				cut.start = starts[len(starts)-1]
			}
		}
		for len(cuts) > 0 && cuts[len(cuts)-1].end > cut.start {
			cut.start, cuts = min(cut.start, cuts[len(cuts)-1].start), cuts[:len(cuts)-1]
		}
		cuts = append(cuts, cut)
	}
	var text strings.Builder
	from := 0
	for _, cut := range cuts {
		text.WriteString(template[from:cut.start] + strings.Repeat("\n", strings.Count(template[cut.start:cut.end], "\n")))
		from = cut.end
	}
	return text.String() + template[from:]
}
