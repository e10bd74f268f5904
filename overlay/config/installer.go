package config

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/k3s"
	"kiln/overlay/config/getk3s"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/unitfile"
)

const writeSettings = "remove it, and write its settings as k3s.server_url, k3s.token and k3s.args"

// takeInstaller takes the settings that commands give to k3s's install script, and returns the
// commands without that script.
func (t *translator) takeInstaller(commands []command) []command {
	files := t.files.written()
	if !slices.ContainsFunc(commands, func(c command) bool { return getk3s.Mentions(c.text()) }) &&
		!slices.ContainsFunc(files, func(f file) bool { return getk3s.Mentions(string(f.Content)) }) {
		return commands
	}
	env := map[string]string{}
	for name, v := range t.host.environment {
		env[name] = v.Value
	}
	reader, written := getk3s.NewReader(env), make([]*getk3s.Script, len(files))
	for i, f := range files {
		written[i] = &getk3s.Script{Text: plainText(f.Content), Place: f.place}
		reader.AddFile(f.Path, written[i])
	}
	var kept []command
	for _, c := range commands {
		script := &getk3s.Script{Text: c.text(), Place: c.places()}
		if reader.Run(script); script.Cut() != script.Text {
			c.setText(script.Cut())
		}
		if !script.Unreadable {
			kept = append(kept, c)
		}
	}
	for i, f := range files {
		if strings.HasPrefix(f.Path, "/etc/local.d/") && strings.HasSuffix(f.Path, ".start") && f.Mode&0o100 != 0 {
			reader.Run(written[i])
		}
	}
	reader.Finish()
	for i, f := range files {
		switch script := written[i]; {
		case script.Unreadable:
			delete(t.files.byPath, f.Path)
		case script.Cut() != script.Text:
			t.files.byPath[f.Path].Content = []byte(script.Cut())
		case (f.Mode&0o100 != 0 || plan.Within(f.Path, "/etc/systemd")) && strings.Contains(script.Text, "get.k3s.io"):
			t.report.Warnf(f.At, "%s names k3s's install script, and kiln takes no settings from it, as no command is "+
				"seen to run that; the image already holds k3s, so %s", f.Path, writeSettings)
		}
	}
	for _, fault := range reader.Faults {
		t.holdK3s(fault.Pos, "%s; %s", fault.Message, writeSettings)
	}
	t.takeCalls(reader.Calls)
	return kept
}

// settings are what the install script or a unit would give k3s.
type settings struct {
	env  []k3s.Pair
	args []k3s.Value
}

func (s settings) equal(other settings) bool {
	return slices.EqualFunc(s.env, other.env, func(a, b k3s.Pair) bool { return a.Key == b.Key && a.Value == b.Value }) &&
		slices.EqualFunc(s.args, other.args, func(a, b k3s.Value) bool { return a.Text == b.Text })
}

func (t *translator) takeCalls(calls []getk3s.Call) {
	var first settings
	for i, call := range calls {
		s, doubt := settingsOf(call)
		if i == 0 {
			first = s
		} else if doubt == "" && !s.equal(first) {
			doubt = "it is also run at " + calls[0].At.String() + " with other settings"
		}
		if call.Optional && len(calls) == 1 && !s.equal(settings{}) {
			doubt = cmp.Or(doubt, "a condition decides whether it runs")
		}
		if doubt != "" {
			t.holdK3s(call.At, "k3s's install script is not run, and kiln cannot take its settings, as %s; %s",
				doubt, writeSettings)
			return
		}
	}
	if len(calls) == 0 {
		return
	}
	at, version := calls[0].At, ""
	if env := calls[0].Env; env["INSTALL_K3S_VERSION"].Text+env["INSTALL_K3S_CHANNEL"].Text != "" {
		version = " (in the version that kiln.yaml names)"
	}
	t.report.Warnf(at, "k3s's install script is not run, as the image holds k3s%s, and its settings are taken; "+
		"to be plain, %s", version, writeSettings)
	t.partAt(at).addFallback(first)
}

// passedOn are the variables that the install script hands to k3s's service.
var passedOn = regexp.MustCompile(`^(K3S|CONTAINERD)_|^(?i:(no|https?)_proxy)$`)

// settingsOf does with a call what the install script would, or says why that cannot be known.
func settingsOf(call getk3s.Call) (s settings, doubt string) {
	for _, name := range slices.Sorted(maps.Keys(call.Env)) {
		// People also keep their own values, such as a version, under names that start with K3S_.
		own := strings.HasPrefix(name, "K3S_") && !k3s.IsVariable(name)
		switch w := call.Env[name]; {
		case w.Computed && (passedOn.MatchString(name) && !own || name == "INSTALL_K3S_EXEC"):
			return s, "the shell computes " + name
		case name == "INSTALL_K3S_EXEC":
			s.args = append(s.args, argsAt(cmp.Or(w.At, call.At), unitfile.Words(w.Text))...)
		case passedOn.MatchString(name) && !w.Computed && w.At.File != "":
			// One with no place comes from k3os.environment, which k3s gets anyway.
			s.env = append(s.env, k3s.Pair{Key: name, Value: w.Text, At: w.At})
		}
	}
	for _, w := range call.Args {
		if w.Computed {
			return s, "the shell computes one of its arguments"
		}
		s.args = append(s.args, k3s.Value{Text: w.Text, At: w.At})
	}
	s.args = slices.DeleteFunc(s.args, func(arg k3s.Value) bool { return arg.Text == "" })
	if noRole := len(s.args) == 0 || strings.HasPrefix(s.args[0].Text, "-"); noRole && call.Env["K3S_URL"].Text != "" {
		s.args = slices.Insert(s.args, 0, k3s.Value{Text: string(k3s.Agent), At: call.At})
	}
	return s, call.Doubt
}

func argsAt(at diag.Pos, words []string) []k3s.Value {
	args := make([]k3s.Value, len(words))
	for i, word := range words {
		args[i] = k3s.Value{Text: word, At: at}
	}
	return args
}

// partAt returns the part that a place is in.
func (t *translator) partAt(at diag.Pos) *part {
	return t.parts[max(t.order()[at.File]-1, 0)]
}

// addFallback adds settings that give way to those under the part's own keys.
func (p *part) addFallback(s settings) {
	p.layer.Env, p.layer.Args = slices.Concat(s.env, p.layer.Env), slices.Concat(s.args, p.layer.Args)
}
