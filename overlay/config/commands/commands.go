// Package commands reads the commands and scripts that a config runs, and takes k3s's install script out of them.
package commands

import (
	"bytes"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/overlay/config/advice"
	"kiln/overlay/config/draft"
	"kiln/overlay/config/getk3s"
	"kiln/overlay/config/join"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/value"
)

// Reader holds each key's list. A list of cloud-init's is lines of one script.
type Reader struct {
	*draft.Draft
	Advisor *advice.Advisor
	Signs   *join.Signs
	// K3osOnly says that the document being read is k3OS's, where runcmd meant run_cmd.
	K3osOnly bool

	init, boot, run draft.List[command]
	bootcmd, runcmd draft.List[draft.File]
	scripts         []command
}

// command is a command with the pieces of the config that its text is made of, one after another.
type command struct {
	plan.Command
	pieces []draft.File
}

func (c *command) text() string {
	if c.Script != nil {
		return string(c.Script)
	}
	return c.Argv[len(c.Argv)-1]
}

// setText changes what a command runs. It does not make one that has run due again.
func (c *command) setText(text string) {
	if c.Script != nil {
		c.Script, c.Written = []byte(text), c.Script
	} else {
		c.Argv[len(c.Argv)-1] = text
	}
}

// places returns a function that gives the place of each line of the command's text.
func (c *command) places() func(line int) diag.Pos {
	firsts, next := make([]int, len(c.pieces)), 1
	for i, piece := range c.pieces {
		firsts[i], next = next, next+1+bytes.Count(piece.Content, []byte("\n"))
	}
	return func(line int) diag.Pos {
		after, _ := slices.BinarySearch(firsts, line+1)
		i := max(after-1, 0)
		return c.pieces[i].Place(line - firsts[i] + 1)
	}
}

// Keys are those of a cloud-config's top level.
func (r *Reader) Keys() value.Keys {
	return value.Keys{
		"init_cmd": func(v value.Value) { r.readK3osCommands(v, &r.init, plan.PhaseInit) },
		"boot_cmd": r.readBootCmd,
		"run_cmd":  r.readRunCmd,
	}
}

func (r *Reader) readBootCmd(v value.Value) {
	if v.Key == "bootcmd" {
		replaceCommands(r.Part, v, &r.bootcmd, r.shellLines(v))
	} else {
		r.readK3osCommands(v, &r.boot, plan.PhaseBoot)
	}
}

func (r *Reader) readRunCmd(v value.Value) {
	if v.Key == "runcmd" && !r.K3osOnly {
		replaceCommands(r.Part, v, &r.runcmd, r.shellLines(v))
		return
	}
	if v.Key == "runcmd" && !v.IsEmpty() {
		v.Warnf("runs at every boot, as under k3OS, because this file has only k3OS's keys; " +
			"write run_cmd to say so (beside cloud-init's keys, runcmd runs once)")
	}
	r.readK3osCommands(v, &r.run, plan.PhaseRun)
}

func (r *Reader) readK3osCommands(v value.Value, l *draft.List[command], phase plan.Phase) {
	var items []command
	for _, line := range r.shellLines(v) {
		run := plan.Command{Phase: phase, Argv: []string{"/bin/sh", "-c", string(line.Content)}, At: line.At}
		items = append(items, command{run, []draft.File{line}})
	}
	replaceCommands(r.Part, v, l, items)
}

// replaceCommands says so when commands are lost, unless an empty list asks for just that.
func replaceCommands[T any](from *draft.Part, v value.Value, l *draft.List[T], items []T) {
	if len(l.Items) > 0 && len(items) > 0 && l.From != from && !from.Appends {
		v.Warnf("replaces the commands at %s; to run both, add `merge_how: list(append)` to this file", l.At)
	}
	if len(items) > 0 || v.IsList() {
		l.Set(from, v, items)
	}
}

// shellLines gives each item as a shell line. A list with a fault gives none, as a command may
// count on the one before it.
func (r *Reader) shellLines(v value.Value) []draft.File {
	var lines []draft.File
	if v.Clean(func() {
		for _, item := range v.Items() {
			line := draft.File{File: plan.File{Content: []byte(r.shellLine(item)), At: item.At}}
			line.Locate(item, false)
			lines = append(lines, line)
		}
	}) {
		return lines
	}
	r.Plan.K3s.Broken = r.Plan.K3s.Broken || v.Mentions(getk3s.SetsUpK3s)
	return nil
}

// shellLine takes a line for the shell, or a list of words that the shell leaves alone.
func (r *Reader) shellLine(v value.Value) string {
	var line, plain string
	if v.IsList() {
		var words, quotedWords []string
		for _, word := range v.AllItems() {
			text := word.Text()
			words, quotedWords = append(words, text), append(quotedWords, getk3s.Quote(text))
		}
		line, plain = strings.Join(quotedWords, " "), strings.Join(words, " ")
	} else {
		line = v.Text()
		plain = line
	}
	if strings.ContainsRune(line, 0) {
		v.Errorf("holds a NUL character, which no command can")
	}
	r.Advisor.OnCommand(draft.File{File: plan.File{Content: []byte(plain)}, ContentAt: v.At}, v.Path)
	return line
}

// AddScript adds user data that is a script. One that Windows saved would not start, so it is mended.
func (r *Reader) AddScript(phase plan.Phase, once bool, script []byte) {
	first, _, _ := bytes.Cut(script, []byte("\n"))
	if !bytes.HasPrefix(first, []byte("#!")) || bytes.ContainsRune(first, '\r') {
		text := strings.TrimLeft(strings.ReplaceAll(draft.PlainText(script), "\r", "\n"), " \t\n")
		if !strings.HasPrefix(text, "#!") {
			text = "#!/bin/sh\n" + text
		}
		script = []byte(text)
	}
	start := diag.Pos{File: r.Part.Layer.File, Line: 1}
	f := draft.File{File: plan.File{Content: script}, ContentAt: start, Verbatim: true}
	run := plan.Command{Phase: phase, Script: script, Once: once, At: r.Whole()}
	r.scripts = append(r.scripts, command{run, []draft.File{f}})
	r.Advisor.OnCommand(f, "the script")
}

func asScript(l draft.List[draft.File], phase plan.Phase, once bool) []command {
	if len(l.Items) == 0 {
		return nil
	}
	c := command{Command: plan.Command{Phase: phase, Once: once, At: l.At}}
	c.pieces = append([]draft.File{{File: plan.File{Content: []byte("#!/bin/sh")}, ContentAt: l.At}}, l.Items...)
	for _, piece := range c.pieces {
		c.Script = append(append(c.Script, piece.Content...), '\n')
	}
	return []command{c}
}

// Finish gives the plan its commands, which start with the variables env.
func (r *Reader) Finish(env map[string]string) {
	all := slices.Concat(r.init.Items, r.boot.Items, r.run.Items, r.scripts,
		asScript(r.bootcmd, plan.PhaseBoot, false), asScript(r.runcmd, plan.PhaseRun, true))
	order := []plan.Phase{plan.PhaseInit, plan.PhaseBoot, plan.PhaseRun}
	slices.SortStableFunc(all, func(a, b command) int {
		return slices.Index(order, a.Phase) - slices.Index(order, b.Phase)
	})
	for _, c := range r.takeInstaller(all, env) {
		r.Plan.Commands = append(r.Plan.Commands, c.Command)
		r.Signs.SearchText(c.text(), "this command", c.places())
	}
	r.carryOverLocalScripts()
}
