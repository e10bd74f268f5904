package jinja

import (
	"slices"

	"github.com/nikolalohinski/gonja/v2/builtins"
	structures "github.com/nikolalohinski/gonja/v2/builtins/control_structures"
	"github.com/nikolalohinski/gonja/v2/exec"
	"github.com/nikolalohinski/gonja/v2/nodes"
	"github.com/nikolalohinski/gonja/v2/parser"
	"github.com/nikolalohinski/gonja/v2/tokens"
)

// gonja has no limits, and a macro that calls itself for ever would end the whole program. So checks
// are worked into a template as it is parsed.
const (
	maxTemplate = 1 << 20
	maxText     = 16 << 20 // all text that is made, printed or not
	maxSteps    = 100_000
	maxDepth    = 100
	maxTokens   = 1000 // in one tag
)

func (r *run) spend(steps, bytes int) error {
	r.steps, r.bytes = r.steps+steps, r.bytes+bytes
	switch {
	case r.steps > maxSteps:
		return r.failf("it takes more than the limit of %d steps", maxSteps)
	case r.bytes > maxText:
		return r.failf("it makes more than the limit of %d MiB of text", maxText>>20)
	case r.depth > maxDepth:
		return r.failf("it is nested more than %d levels deep", maxDepth)
	}
	return nil
}

// globals are Jinja's functions, but for the random lipsum.
func (r *run) globals() *exec.Context {
	globals := exec.EmptyContext()
	for _, name := range []string{"cycler", "dict", "joiner", "namespace"} {
		function, _ := builtins.GlobalFunctions.Get(name)
		globals.Set(name, function)
	}
	// gonja's own range has no end, and leaves a goroutine behind.
	globals.Set("range", func(bounds ...int) (list []int, err error) {
		if len(bounds) == 1 {
			bounds = []int{0, bounds[0]}
		}
		start, stop, step := bounds[0], bounds[1], append(bounds, 1)[2]
		for i := start; err == nil && (step >= 0 && i < stop || step < 0 && i > stop); i += step {
			list, err = append(list, i), r.spend(1, 0)
		}
		return list, err
	})
	return globals
}

// tags are Jinja's statements, but for those that are about other files.
func (r *run) tags() *exec.ControlStructureSet {
	parsers := map[string]parser.ControlStructureParser{}
	for _, name := range []string{"if", "for", "set", "with", "filter", "macro", "do", "raw"} {
		parse, _ := builtins.ControlStructures.Get(name)
		parsers[name] = func(p, args *parser.Parser) (nodes.ControlStructure, error) {
			r.depth++
			defer func() { r.depth-- }()
			if err := r.spend(0, 0); err != nil {
				return nil, err
			}
			tag, err := parse(p, args)
			var bodies []*nodes.Wrapper
			switch tag := tag.(type) {
			case *structures.IfControlStructure:
				bodies = tag.Wrappers
			case *structures.ForControlStructure:
				tag.ObjectEvaluator = checked(tag.ObjectEvaluator, loopCheck)
				bodies = []*nodes.Wrapper{tag.BodyWrapper, tag.EmptyWrapper}
			case *structures.MacroControlStructure:
				bodies = []*nodes.Wrapper{tag.Wrapper}
			}
			for _, body := range bodies {
				if body != nil {
					body.Nodes = r.watch(body.Nodes)
				}
			}
			return tag, err
		}
	}
	for _, name := range []string{"include", "import", "from", "extends", "block", "call"} {
		parsers[name] = func(_, args *parser.Parser) (nodes.ControlStructure, error) {
			r.line = args.Current().Line
			return nil, r.failf("{%% %s %%} is not supported; a template must stand alone", name)
		}
	}
	return exec.NewControlStructureSet(parsers)
}

// body is a statement that runs others within the limits.
type body struct {
	nodes.Wrapper
	run *run
}

func (r *run) watch(list []nodes.Node) []nodes.Node {
	for _, node := range list {
		if output, ok := node.(*nodes.Output); ok {
			output.Expression = checked(output.Expression, printCheck)
		}
	}
	at := &tokens.Token{}
	watched := &body{nodes.Wrapper{Location: at, Nodes: list}, r}
	return []nodes.Node{&nodes.ControlStructureBlock{Location: at, ControlStructure: watched}}
}

// Execute is how gonja runs a statement.
func (b *body) Execute(renderer *exec.Renderer, _ *nodes.ControlStructureBlock) error {
	r, line, caller := b.run, b.run.line, b.run.node
	r.depth++
	defer func() { r.depth-- }()
	for _, node := range b.Nodes {
		r.line, r.node = node.Position().Line, node
		size := 0
		if data, ok := node.(*nodes.Data); ok {
			size = len(data.Data.Val)
		}
		if err := r.spend(1, size); err != nil {
			return err
		}
		// As in Jinja, a missing variable is false and holds no items.
		tag, ok := node.(*nodes.ControlStructureBlock)
		renderer.Config.StrictUndefined = !ok || tag.Name != "if" && tag.Name != "for"
		if err := nodes.Walk(renderer, node); err != nil {
			if r.fault == nil {
				r.fault = &Fault{Line: r.line, Missing: missing(renderer, node), Reason: badExpression}
			}
			return err
		}
	}
	r.line, r.node = line, caller
	return nil
}

// The checks are filters that pass their value on. No template can spell their names.
const (
	printCheck   = "(print)"
	loopCheck    = "(loop)"
	operandCheck = "(operand)"
	factorCheck  = "(factor)"
)

func checked(expression nodes.Expression, check string) nodes.Expression {
	call := &nodes.FilterCall{Token: &tokens.Token{}, Name: check}
	return &nodes.FilteredExpression{Expression: expression, Filters: []*nodes.FilterCall{call}}
}

func (r *run) checks() *exec.FilterSet {
	filter := func(check func(*exec.Value) error) exec.FilterFunction {
		return func(_ *exec.Evaluator, v *exec.Value, _ *exec.VarArgs) *exec.Value {
			if v = r.weigh(v); !v.IsError() {
				if err := check(v); err != nil {
					return exec.AsValue(err)
				}
			}
			return v
		}
	}
	return exec.NewFilterSet(map[string]exec.FilterFunction{
		operandCheck: filter(func(*exec.Value) error { return nil }),
		loopCheck:    filter(func(v *exec.Value) error { return r.spend(v.Len(), 0) }),
		printCheck: filter(func(v *exec.Value) error {
			if v.IsNil() {
				return r.failf("an expression has no value to print; give it one with `| default(…)`")
			}
			return nil
		}),
		factorCheck: filter(func(v *exec.Value) error {
			if !v.IsNumber() {
				return r.failf("* is supported only for numbers")
			}
			return nil
		}),
	})
}

// weigh counts a value against the limits. It also brings out an item's error, which gonja would print as text.
func (r *run) weigh(v *exec.Value) *exec.Value {
	size := 0
	if v.IsString() {
		size = len(v.String())
	}
	if err := r.spend(1, size); err != nil {
		return exec.AsValue(err)
	}
	for i := 0; v.IsList() && i < v.Len(); i++ {
		if item := r.weigh(exec.ToValue(v.Index(i))); item.IsError() {
			return item
		}
	}
	return v
}

// instrument returns the tokens with a check before each operator that can make a value grow, and
// adds the filters that they name.
func (r *run) instrument(stream *tokens.Stream, filters *exec.FilterSet) []*tokens.Token {
	operands := []tokens.Type{tokens.Name, tokens.String, tokens.RightParenthesis, tokens.RightBracket}
	checks := map[tokens.Type]string{
		tokens.Tilde: operandCheck, tokens.Addition: operandCheck, tokens.Multiply: factorCheck,
	}
	var list []*tokens.Token
	for last, inTag := tokens.Data, 0; !stream.End(); inTag++ {
		token := stream.Next()
		r.line = token.Line
		switch {
		case token.Type == tokens.VariableBegin || token.Type == tokens.BlockBegin || token.Type == tokens.CommentBegin:
			inTag = 0
		case inTag > maxTokens:
			_ = r.failf("a tag is longer than the limit of %d words and signs", maxTokens)
			return nil
		case checks[token.Type] != "" && slices.Contains(operands, last):
			list = append(list, &tokens.Token{Type: tokens.Pipe, Line: r.line},
				&tokens.Token{Type: tokens.Name, Val: checks[token.Type], Line: r.line})
		case token.Type == tokens.Name && last == tokens.Pipe && token.Val == "random":
			_ = r.failf("the filter random is not supported, as a config must give the same result at each boot")
		case token.Type == tokens.Name || token.Type == tokens.String:
			// The filter map takes another's name as a string.
			r.addFilter(filters, token.Val)
		}
		list, last = append(list, token), token.Type
	}
	return append(list, stream.Current())
}

func (r *run) addFilter(filters *exec.FilterSet, name string) {
	filter, ok := builtins.Filters.Get(name)
	if !ok || name == "random" || filters.Exists(name) {
		return
	}
	_ = filters.Register(name, func(e *exec.Evaluator, v *exec.Value, args *exec.VarArgs) *exec.Value { // The name is new.
		return r.weigh(filter(e, r.weigh(v), args))
	})
}
