package config

import (
	"bytes"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/value"
)

// commands holds each key's list. A list of cloud-init's is lines of one script.
type commands struct {
	init, boot, run list[command]
	bootcmd, runcmd list[file]
	scripts         []command
	// k3osOnly says that the document being read is k3OS's, where runcmd meant run_cmd.
	k3osOnly bool
}

// command is a command with the pieces of the config that its text is made of, one after another.
type command struct {
	plan.Command
	pieces []file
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
		return c.pieces[i].place(line - firsts[i] + 1)
	}
}

func (t *translator) readInitCmd(v value.Value) {
	t.readK3osCommands(v, &t.commands.init, plan.PhaseInit)
}

func (t *translator) readBootCmd(v value.Value) {
	if v.Key == "bootcmd" {
		t.readScriptLines(v, &t.commands.bootcmd)
	} else {
		t.readK3osCommands(v, &t.commands.boot, plan.PhaseBoot)
	}
}

func (t *translator) readRunCmd(v value.Value) {
	if v.Key == "runcmd" && !t.commands.k3osOnly {
		t.readScriptLines(v, &t.commands.runcmd)
		return
	}
	if v.Key == "runcmd" && !v.IsEmpty() {
		v.Warnf("runs at every boot, as under k3OS, because this file has only k3OS's keys; write run_cmd to say so (beside cloud-init's keys, runcmd runs once)")
	}
	t.readK3osCommands(v, &t.commands.run, plan.PhaseRun)
}

func (t *translator) readK3osCommands(v value.Value, l *list[command], phase plan.Phase) {
	var list []command
	for _, line := range t.shellLines(v) {
		run := plan.Command{Phase: phase, Argv: []string{"/bin/sh", "-c", string(line.Content)}, At: line.At}
		list = append(list, command{run, []file{line}})
	}
	replaceCommands(t.part, v, l, list)
}

func (t *translator) readScriptLines(v value.Value, l *list[file]) {
	replaceCommands(t.part, v, l, t.shellLines(v))
}

// replaceCommands says so when commands are lost, unless an empty list asks for just that.
func replaceCommands[T any](from *part, v value.Value, l *list[T], items []T) {
	if len(l.items) > 0 && len(items) > 0 && l.from != from && !from.appends {
		v.Warnf("replaces the commands at %s; to run both, add `merge_how: list(append)` to this file", l.at)
	}
	if len(items) > 0 || v.IsList() {
		l.set(from, v, items)
	}
}

// shellLines gives each item as a shell line. A list with a fault gives none, as a command may
// count on the one before it.
func (t *translator) shellLines(v value.Value) []file {
	var lines []file
	if v.Clean(func() {
		for _, item := range v.Items() {
			line := file{File: plan.File{Content: []byte(t.shellLine(item)), At: item.At}}
			line.locate(item, false)
			lines = append(lines, line)
		}
	}) {
		return lines
	}
	t.plan.K3s.Broken = t.plan.K3s.Broken || mentions(v.Node, setsUpK3s)
	return nil
}

// shellLine takes a line for the shell, or a list of words that the shell leaves alone.
func (t *translator) shellLine(v value.Value) string {
	var line, plain string
	if v.IsList() {
		var words, quotedWords []string
		for _, word := range v.AllItems() {
			text := word.Text()
			words, quotedWords = append(words, text), append(quotedWords, "'"+strings.ReplaceAll(text, "'", `'\''`)+"'")
		}
		line, plain = strings.Join(quotedWords, " "), strings.Join(words, " ")
	} else {
		line = v.Text()
		plain = line
	}
	if strings.ContainsRune(line, 0) {
		v.Errorf("holds a NUL character, which no command can")
	}
	t.adviseOnScript(file{File: plan.File{Content: []byte(plain)}, contentAt: v.At}, v.Path, earlyAdvice)
	return line
}

// addScript adds user data that is a script. One that Windows saved would not start, so it is mended.
func (t *translator) addScript(phase plan.Phase, once bool, script []byte) {
	if first, _, _ := bytes.Cut(script, []byte("\n")); !bytes.HasPrefix(first, []byte("#!")) || bytes.ContainsRune(first, '\r') {
		text := strings.TrimLeft(strings.ReplaceAll(plainText(script), "\r", "\n"), " \t\n")
		if !strings.HasPrefix(text, "#!") {
			text = "#!/bin/sh\n" + text
		}
		script = []byte(text)
	}
	f := file{File: plan.File{Content: script}, contentAt: diag.Pos{File: t.part.layer.File, Line: 1}, verbatim: true}
	run := plan.Command{Phase: phase, Script: script, Once: once, At: t.whole()}
	t.commands.scripts = append(t.commands.scripts, command{run, []file{f}})
	t.adviseOnScript(f, "the script", earlyAdvice)
}

func asScript(l list[file], phase plan.Phase, once bool) []command {
	if len(l.items) == 0 {
		return nil
	}
	c := command{Command: plan.Command{Phase: phase, Once: once, At: l.at}}
	c.pieces = append([]file{{File: plan.File{Content: []byte("#!/bin/sh")}, contentAt: l.at}}, l.items...)
	for _, piece := range c.pieces {
		c.Script = append(append(c.Script, piece.Content...), '\n')
	}
	return []command{c}
}

func (t *translator) finishCommands() {
	c := t.commands
	all := slices.Concat(c.init.items, c.boot.items, c.run.items, c.scripts,
		asScript(c.bootcmd, plan.PhaseBoot, false), asScript(c.runcmd, plan.PhaseRun, true))
	order := []plan.Phase{plan.PhaseInit, plan.PhaseBoot, plan.PhaseRun}
	slices.SortStableFunc(all, func(a, b command) int { return slices.Index(order, a.Phase) - slices.Index(order, b.Phase) })
	for _, c := range t.takeInstaller(all) {
		t.plan.Commands = append(t.plan.Commands, c.Command)
		t.searchText(c.text(), "this command", c.places())
	}
	t.carryOverLocalScripts()
}
