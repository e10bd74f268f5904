package resolve

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"kiln/internal/manifest"
	"kiln/k3s"
	"kiln/k3s/flags"
)

// generator makes configs out of the forms that trip people up.
type generator struct{ *rand.Rand }

func (g generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g generator) rarely() bool { return g.IntN(40) == 0 }

// flag favours a few flags, so that files and sources meet on them.
func (g generator) flag(table []flags.Flag) flags.Flag {
	name := g.pick("token", "node-name", "debug", "node-label", "kubelet-arg", "node-ip", "disable",
		"lb-server-port", "", "")
	if i := slices.IndexFunc(table, func(f flags.Flag) bool { return f.Name == name }); i >= 0 {
		return table[i]
	}
	return table[g.IntN(len(table))]
}

// scalar returns YAML that mostly suits a type.
func (g generator) scalar(kind flags.Type) string {
	switch {
	case g.rarely():
	case kind == flags.Bool:
		return g.pick("true", "false", "yes", "No", "on", "OFF", "1", "0", `"true"`, "'T'")
	case kind == flags.Int:
		return g.pick("5", "0644", "0x10", `"010"`, "1_000", "1e3", "-1", "0b11")
	case kind == flags.Duration:
		return g.pick("5m", "90s", `"1h"`, "0")
	}
	return g.pick("a", "b=2", "traefik", `"a, b"`, `" padded "`, `""`, "~", "null", "0644", "012345", "1e3", "1.10", "yes",
		"y", "0x10", ".inf", "12:30:45", "2001-12-14", "2001-12-14T21:59:43Z", "123456789012345678901234",
		"'it''s'", `"x\ny"`, "é", `"$A %b"`, "!!str 1", "!!binary aGk=",
		"{a: b}", "[p, q]", "[]", "{}", `"--x"`)
}

func (g generator) value(kind flags.Type) string {
	switch n := g.IntN(12); {
	case g.rarely():
		return ""
	case n == 0 || n < 4 && kind == flags.List:
		return " [" + g.scalar(kind) + ", " + g.scalar(kind) + "]"
	case n < 7 && kind == flags.List:
		return "\n  - " + g.scalar(kind) + g.pick("", "\n  -", "\n  # note\n  - "+g.scalar(kind))
	}
	return " " + g.scalar(kind)
}

func (g generator) file(table []flags.Flag) string {
	text := g.pick("", "", "", "---\n", "# comment\n", "\ufeff")
	for range g.IntN(5) {
		f := g.flag(table)
		key := f.Name
		if g.rarely() {
			key = g.pick("t", "i", "unknown", "no-deploy", "cni", "cluster-init", "--debug", "Token", "1")
		}
		text += fmt.Sprintf(g.pick("%s:", "%s:", "%s+:", `"%s+":`, "%s :"), key) + g.value(f.Type) + "\n"
	}
	if g.rarely() {
		text += g.pick("---\ntoken: second\n", "...\n", "---\n[", "<<: {token: merged}\n", "node-name: &a x\ntoken: *a\n",
			"- item\n", "\tdebug: true\n")
	}
	if g.IntN(10) == 0 {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	return text
}

// word returns a value as a cloud-config would hold it.
func (g generator) word(f flags.Flag) string {
	switch {
	case f.Type == flags.Bool:
		return g.pick("true", "false")
	case f.Type == flags.Int:
		return g.pick("5", "010")
	case f.Type == flags.Duration:
		return "90s"
	case f.Name == "disable":
		return g.pick("traefik", "servicelb", "coredns,runtimes")
	}
	return g.pick("a", "a=1", "a=2", "0644", "1e3", "yes", "~", "a: b # c", `"q`, `\n`, "x\ny", "0 * * * *", "a,b",
		"é\u2028\u0085x", "$A%", "*a", "{")
}

func (g generator) layer(file string, table []flags.Flag) k3s.Layer {
	var items []string
	for range g.IntN(4) {
		f := g.flag(table)
		name := "--" + f.Name
		if f.Short != "" && g.IntN(3) == 0 {
			name = "-" + f.Short
		}
		items = append(items, strings.Split(name+g.pick("=", " ", "|")+g.word(f), "|")...)
	}
	l := argsLayer(file, items...)
	if g.IntN(4) == 0 {
		l.Token = k3s.Value{Text: g.pick("short", "0123"), At: at(file, 20)}
		l.Labels = []k3s.Pair{{Key: g.pick("a", "z"), Value: g.pick("1", "3"), At: at(file, 21)}}
	}
	return l
}

func (g generator) input(role k3s.Role, table []flags.Flag) k3s.Input {
	in := k3s.Input{Layers: []k3s.Layer{argsLayer("role", string(role))}}
	for i := range g.IntN(3) {
		in.Layers = append(in.Layers, g.layer(fmt.Sprint("source", i), table))
	}
	files := tree{}
	for range g.IntN(4) {
		name := g.pick("", "", "", "10-a.yaml", "9-b.yaml", "50-kiln.yaml", "50-rancher.yml", "A.YAML", ".dot.yaml", "z.yaml",
			"z.conf", "sub/z.yaml")
		files[strings.TrimSuffix("config.yaml.d/"+name, ".d/")] = g.file(table)
	}
	in.Files = onNode(files)
	if g.IntN(3) == 0 {
		in.Image = &manifest.Manifest{
			Components: k3s.K3s.ComponentNames()[g.IntN(len(k3s.K3s.ComponentNames())):],
			K3s:        manifest.K3s{Flannel: g.pick("", "none", "host-gw"), PauseImage: g.pick("", "pause:1")},
		}
	}
	return in
}

func TestRandomCases(t *testing.T) {
	const count = 10_000
	g := generator{rand.New(rand.NewPCG(1, 2))}
	tables := map[k3s.Role][]flags.Flag{k3s.Server: tableFor(k3s.Server), k3s.Agent: tableFor(k3s.Agent)}
	var trials, derived []trial
	for i := range count {
		role := k3s.Role(g.pick("server", "server", "agent"))
		tr := asOnNode(g.input(role, tables[role]))
		trials = append(trials, tr)
		checkPlaces(t, tr)
		// Some also go through explain's reading of a folder, and through the record of an earlier release.
		if i%10 == 0 && !tr.refusedByParser() {
			loaded := trial{tr.Files, tr.Args[:1], load(t, folder(t, "k3s", tr.Files), role)}
			earlier := *tr.config
			earlier.HandWritten = nil
			derived = append(derived, loaded, trial{earlier.Files(), tr.Args, tr.config})
		}
	}
	started := 0
	for _, v := range agree(t, append(trials, derived...))[:count] {
		if v.Fatal == "" {
			started++
		}
	}
	t.Logf("k3s accepts %d of %d cases; %d more were derived", started, count, len(derived))
	if started < count*2/3 || started > count*19/20 {
		t.Error("the generator no longer gives a useful mix of accepted and refused cases")
	}
}

// checkPlaces holds that a setting is its sources' values, and that a list's place in a file is that of its key.
func checkPlaces(t *testing.T, tr trial) {
	t.Helper()
	for name, s := range tr.config.Settings {
		var joined []string
		for _, source := range s.Sources {
			joined = append(joined, source.Values...)
			text, inFile := tr.Files[strings.TrimPrefix(source.File, k3s.K3s.ConfigDir+"/")]
			if flag, _ := flags.Lookup(name); inFile && flag.Type == flags.List && flag.Short == "" {
				if source.Line == 0 || !strings.Contains(strings.Split(text, "\n")[source.Line-1], name) {
					t.Fatalf("%s is not at line %d of %q", name, source.Line, text)
				}
			}
		}
		if !slices.Equal(joined, s.Values) {
			t.Fatalf("%s = %q, but its sources give %q", name, s.Values, joined)
		}
	}
}
