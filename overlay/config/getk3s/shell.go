package getk3s

import (
	"errors"
	"maps"
	"regexp"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// shell is what is known at one point of a script.
type shell struct {
	*Reader
	script *Script
	vars   map[string]variable
	funcs  map[string]function
	params []Word
	depth  int
	// exportAll is set -a.
	exportAll bool
	// doubt says why there may be variables that are not in vars.
	doubt string
	// optional says that a condition decides whether this point is reached.
	optional bool
}

type variable struct {
	Word
	exported bool
}

type function struct {
	script *Script
	body   *syntax.Stmt
}

// input is a command's standard input or output, if that is a script.
type input struct {
	installer bool
	script    *Script
}

var otherLanguage = regexp.MustCompile(`^#!.*\b(python|perl|ruby|node)`)

func (sh *shell) run(s *Script, params []Word) {
	if otherLanguage.MatchString(s.Text) {
		return
	}
	if len(s.Text) > maxScript || !sh.afford(len(s.Text)) {
		sh.giveUp(s, 1, tooLong)
		return
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(s.Text), "")
	if err != nil {
		// The parser's message may quote a secret.
		fault, _ := errors.AsType[syntax.ParseError](err)
		sh.giveUp(s, int(fault.Pos.Line()), "is not valid shell here")
		return
	}
	sh.inside(s, params, func() { sh.stmts(file.Stmts, input{}) })
	if !sh.afford(0) {
		sh.giveUp(s, 1, tooLong)
	}
}

const tooLong = "is too long for kiln to follow"

func (sh *shell) giveUp(s *Script, line int, why string) {
	if !Mentions(s.Text) {
		sh.doubt = "an earlier script " + why
		return
	}
	sh.Faults.Errorf(s.Place(line), "this script names k3s's install script but %s, so it is not run", why)
	for ; s != nil; s = s.parent {
		s.Unreadable = true
	}
}

func (sh *shell) afford(bytes int) bool {
	sh.work += bytes + 64
	return sh.work <= maxWork
}

// inside follows a script or a function that is called with params.
func (sh *shell) inside(s *Script, params []Word, follow func()) {
	if script, outer := sh.script, sh.params; sh.depth < maxDepth {
		sh.script, sh.params, sh.depth = s, params, sh.depth+1
		follow()
		sh.script, sh.params, sh.depth = script, outer, sh.depth-1
	}
}

// fork returns a shell whose changes do not reach this one.
func (sh *shell) fork() *shell {
	sh.afford(16 * (len(sh.vars) + len(sh.funcs)))
	child := *sh
	child.vars, child.funcs = maps.Clone(sh.vars), maps.Clone(sh.funcs)
	return &child
}

// maybe follows statements that may or may not run. What they set is not known afterwards.
func (sh *shell) maybe(optional bool, list ...*syntax.Stmt) {
	branch := sh.fork()
	branch.optional = sh.optional || optional
	branch.stmts(list, input{})
	for name, v := range branch.vars {
		if v != sh.vars[name] {
			v.Computed = true
			sh.vars[name] = v
		}
	}
	sh.funcs, sh.doubt = branch.funcs, branch.doubt
}

func (sh *shell) stmts(list []*syntax.Stmt, in input) (out input) {
	for _, stmt := range list {
		if result := sh.stmt(stmt, in); result != (input{}) {
			out = result
		}
	}
	return out
}

var (
	// installedTest asks whether k3s is there already, which only keeps a script from installing it twice.
	installedTest = regexp.MustCompile(`(command -v|which|type|is-active.*|is-enabled.*) k3s\b|` +
		`/k3s(\.service|\.yaml)?($|[\s";])`)
	testCommand = regexp.MustCompile(`(^|&&|\|\|?)\s*(! )?(\[|test |grep )`)
)

func (sh *shell) stmt(stmt *syntax.Stmt, in input) input {
	if !sh.afford(0) {
		return input{}
	}
	switch cmd := stmt.Cmd.(type) {
	case *syntax.CallExpr:
		return sh.call(stmt, cmd, in)
	case *syntax.DeclClause:
		sh.declare(cmd)
	case *syntax.BinaryCmd:
		if cmd.Op == syntax.Pipe || cmd.Op == syntax.PipeAll {
			return sh.fork().stmt(cmd.Y, sh.fork().stmt(cmd.X, in))
		}
		out, left := sh.stmt(cmd.X, in), sh.script.source(cmd.X)
		isTest := sh.afford(len(left)) && testCommand.MatchString(left)
		if cmd.Op == syntax.AndStmt && !isTest {
			return sh.stmt(cmd.Y, in)
		}
		sh.maybe(isTest && !installedTest.MatchString(left), cmd.Y)
		return out
	case *syntax.Block:
		return sh.stmts(cmd.Stmts, in)
	case *syntax.Subshell:
		return sh.fork().stmts(cmd.Stmts, in)
	case *syntax.TimeClause:
		if cmd.Stmt != nil {
			return sh.stmt(cmd.Stmt, in)
		}
	case *syntax.IfClause:
		optional := false
		for clause := cmd; clause != nil; clause = clause.Else {
			sh.stmts(clause.Cond, in)
			for _, cond := range clause.Cond {
				optional = optional || !installedTest.MatchString(sh.script.source(cond))
			}
			sh.maybe(optional, clause.Then...)
		}
	case *syntax.CaseClause:
		for _, item := range cmd.Items {
			sh.maybe(true, item.Stmts...)
		}
	case *syntax.WhileClause:
		sh.stmts(cmd.Cond, in)
		sh.maybe(false, cmd.Do...)
	case *syntax.ForClause:
		if loop, ok := cmd.Loop.(*syntax.WordIter); ok {
			sh.set(loop.Name.Value, Word{Computed: true, At: sh.script.at(loop)}, false)
		}
		sh.maybe(false, cmd.Do...)
	case *syntax.FuncDecl:
		if cmd.Name != nil {
			sh.funcs[cmd.Name.Value] = function{sh.script, cmd.Body}
		}
	}
	return input{}
}

func (sh *shell) set(name string, w Word, export bool) {
	sh.vars[name] = variable{w, export || sh.exportAll || sh.vars[name].exported}
}

func (sh *shell) assign(a *syntax.Assign, export bool) {
	w := Word{At: sh.script.at(a)}
	if a.Value != nil {
		w = sh.expand(a.Value, false)[0]
	}
	if old := sh.vars[a.Name.Value]; a.Append {
		w.Text, w.Computed = old.Text+w.Text, old.Computed || w.Computed || len(old.Text) > maxScript
	}
	w.Computed = w.Computed || a.Array != nil || a.Index != nil
	sh.set(a.Name.Value, w, export)
}

func (sh *shell) declare(cmd *syntax.DeclClause) {
	export := cmd.Variant.Value == "export"
	for _, a := range cmd.Args {
		switch {
		case !a.Naked:
			sh.assign(a, export)
		case a.Name != nil && export:
			sh.export(Word{Text: a.Name.Value})
		case a.Name != nil:
		case strings.HasPrefix(a.Value.Lit(), "-"):
			export = export || strings.Contains(a.Value.Lit(), "x")
		case export:
			sh.export(sh.expand(a.Value, true)...)
		}
	}
}

const computedVariables = "the shell computes its variables"

// export takes words that are NAME or NAME=value.
func (sh *shell) export(words ...Word) {
	for _, w := range words {
		switch name, text, hasValue := strings.Cut(w.Text, "="); {
		case !syntax.ValidName(name):
			sh.doubt = computedVariables
		case hasValue:
			w.Text = text
			sh.set(name, w, true)
		default:
			sh.set(name, sh.vars[name].Word, true)
		}
	}
}

// lookup returns a variable or a positional parameter. One that no script sets is not known: it may
// come from the node, or be left over from a template.
func (sh *shell) lookup(name string) Word {
	if n, err := strconv.Atoi(name); err == nil && n > 0 && n <= len(sh.params) {
		return sh.params[n-1]
	}
	if v, ok := sh.vars[name]; ok {
		return v.Word
	}
	return Word{Computed: true}
}

// expand returns the words that the shell makes of one, which is a single word unless split is set.
func (sh *shell) expand(node *syntax.Word, split bool) []Word {
	source := sh.script.source(node)
	w := Word{Text: strings.Trim(source, `"`), At: sh.script.at(node), script: sh.script, node: node}
	if split && (w.Text == "$@" || w.Text == "${@}") {
		return sh.params
	}
	size := len(source)
	syntax.Walk(node, func(n syntax.Node) bool {
		var inner []*syntax.Stmt
		switch n := n.(type) {
		case *syntax.CmdSubst:
			inner = n.Stmts
		case *syntax.ProcSubst:
			inner = n.Stmts
		case *syntax.ArithmExp:
		case *syntax.ParamExp:
			known := Word{Computed: true}
			if n.Param != nil && !n.Excl && n.Repl == nil {
				known = sh.lookup(n.Param.Value)
			}
			size += len(known.Text)
			w.Computed, w.installer = w.Computed || known.Computed, w.installer || known.installer
			return true
		default:
			return true
		}
		w.Computed, w.installer = true, sh.fork().stmts(inner, input{}).installer || w.installer
		return false
	})
	// A tilde would be looked up on the machine that reads the config, and a here-document is expanded twice.
	elsewhere := strings.HasPrefix(source, "~") || sh.script.parent != nil && strings.Contains(source, `\$`)
	if w.Computed = w.Computed || elsewhere || size > maxScript || !sh.afford(size); w.Computed {
		return []Word{w}
	}
	config := &expand.Config{Env: expand.FuncEnviron(func(name string) string { return sh.lookup(name).Text })}
	texts, err := []string{""}, error(nil)
	if split {
		texts, err = expand.Fields(config, node)
	} else {
		texts[0], err = expand.Literal(config, node)
	}
	if w.Computed = err != nil || !sh.afford(size*len(texts)); w.Computed {
		return []Word{w}
	}
	words := make([]Word, len(texts))
	for i, text := range texts {
		words[i] = w
		words[i].Text = text
	}
	return words
}
