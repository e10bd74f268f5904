package config

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"kiln/overlay/config/plan"
	"kiln/overlay/config/unitfile"
)

const (
	keyA = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB a"
	keyB = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgIC b"
	hash = "$6$salt$0123456789abcdefghijklmnopqrstuvwxyz"
)

// translate names its configs a, b, c and so on. One that starts with "@kind " is of that kind.
func translate(configs ...string) *plan.Plan {
	var sources []plan.Source
	for i, config := range configs {
		source := plan.Source{Name: string(rune('a' + i))}
		if rest, ok := strings.CutPrefix(config, "@"); ok {
			kind, text, _ := strings.Cut(rest, " ")
			source.Kind, config = plan.Kind(kind), text
		}
		source.Data = []byte(config)
		sources = append(sources, source)
	}
	return Translate(sources, nil)
}

// listing gives one line for each thing that a plan does.
func listing(p *plan.Plan) []string {
	var lines []string
	add := func(when bool, format string, args ...any) {
		if when {
			lines = append(lines, fmt.Sprintf(format, args...))
		}
	}
	add(p.Hostname != "", "hostname %s", strings.TrimSpace(p.Hostname+" "+p.FQDN))
	add(p.InstanceID != "", "instance %s", p.InstanceID)
	add(p.Timezone != "", "timezone %s", p.Timezone)
	add(p.DataSources != nil, "sources %v", p.DataSources)
	add(p.Install.Device != "", "install %s off=%t wipe=%t", p.Install.Device, p.Install.PowerOff, p.Install.Wipe)
	for i, u := range p.Users {
		add(i > 0, "user %s %s", u.Name, strings.Join(strings.Fields(fmt.Sprint(u.Groups, u.Sudo, " ", u.Shell)), " "))
		add(u.Password != "", "password %s %s hashed=%t", u.Name, u.Password, u.Hashed)
		for _, key := range slices.Concat(u.Keys, u.KeyURLs) {
			add(true, "key %s %s", u.Name, key[strings.LastIndex(key, " ")+1:])
		}
	}
	for _, f := range p.Files {
		text := strings.NewReplacer(unitfile.Header, "", "\n\n", "|", "\n", "|", "\t", "").Replace(string(f.Content))
		add(true, "%s %o %s", f.Path, f.Mode.Perm(), strings.Trim(text, "|"))
	}
	for _, m := range p.Mounts {
		add(true, "mount %s %s format=%t", m.Device, m.Unit, m.Format)
	}
	add(p.Units != nil, "units %v", p.Units)
	for _, c := range p.Commands {
		add(true, "%s once=%t %s", c.Phase, c.Once, strings.Join(c.Argv, " ")+strings.ReplaceAll(string(c.Script), "\n", "|"))
	}
	add(p.K3s.Broken, "k3s waits")
	if !p.K3s.Broken {
		add(p.K3s.Role != "server", "k3s %s", p.K3s.Role)
		effective := p.K3s.Effective()
		for _, name := range slices.Sorted(maps.Keys(effective)) {
			add(true, "k3s %s %v", name, effective[name])
		}
		for _, v := range p.K3s.Env {
			add(true, "env %s=%s", v.Key, v.Value)
		}
	}
	for _, d := range p.Diagnostics {
		add(true, "%s %s", d.Severity, d.Error())
	}
	return lines
}

// example is a row of a table. In want, … stands for any text within a line.
type example struct {
	name    string
	configs []string
	want    string
}

func one(config string) []string { return []string{config} }

func checkExamples(t *testing.T, examples []example) {
	t.Helper()
	for _, e := range examples {
		t.Run(e.name, func(t *testing.T) {
			got := listing(translate(e.configs...))
			want := strings.FieldsFunc(e.want, func(r rune) bool { return r == '\n' || r == '\t' })
			if !slices.EqualFunc(got, want, matches) {
				t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
			}
		})
	}
}

func matches(line, pattern string) bool {
	first, rest, open := strings.Cut(pattern, "…")
	line, ok := strings.CutPrefix(line, first)
	if !ok || !open {
		return ok && line == ""
	}
	for i := range len(line) + 1 {
		if matches(line[i:], rest) {
			return true
		}
	}
	return false
}

func gzipped(text string) string {
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	_, _ = w.Write([]byte(text)) // a buffer takes it all
	_ = w.Close()
	return packed.String()
}

func fileOf(t *testing.T, p *plan.Plan, path string) plan.File {
	t.Helper()
	i := slices.IndexFunc(p.Files, func(f plan.File) bool { return f.Path == path })
	if i < 0 {
		t.Fatalf("no %s in:\n%s", path, strings.Join(listing(p), "\n"))
	}
	return p.Files[i]
}
