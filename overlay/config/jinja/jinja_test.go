package jinja

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"
)

func variables() map[string]any {
	return map[string]any{
		"name": "Edge-1.example", "n": 3, "keys": []any{"a", "b"}, "unknown": Unknown,
		"ds": map[string]any{"meta": map[string]any{"a-b": "x", "on": true, "secret": "S3CRET"}},
	}
}

var agreed = map[string]string{

	"{{ name }} {{ ds.meta['a-b'] }} {{ ds.meta.on }} {{ keys[1] }} {{ keys }}\n": "Edge-1.example x True b ['a', 'b']\n",

	"{{ name.split('.')[0] | lower | replace('-', '_') }}":                                   "edge_1",
	"{{ 'a' ~ n ~ name[:4] + '!' }} {{ n * 2 + 1 }} {{ (n + 1) * n }} {{ -n + 1 }}":          "a3Edge! 7 12 -2",
	"{% if n > 2 %}\nbig\n{% else %}\nsmall\n{% endif %}\nend\n":                             "big\nend\n",
	"{% if none_such %}a{% elif ds.meta.none_such == 'x' %}b{% else %}c{% endif %}":          "c",
	"{% if not ds.none_such and 'Edge' in name and name.startswith('E') %}a{% endif %}":      "a",
	"{{ none_such | default('d') }} {{ ds.none_such is defined }} {{ 'y' if n else 'n' }}":   "d False y",
	"k:\n{% for k in keys %}\n  - {{ loop.index }}{{ k }}\n{% endfor %}\n":                   "k:\n  - 1a\n  - 2b\n",
	"{% for k in none_such %}a{% endfor %}{% for i in range(5, 0, -2) %}{{ i }}{% endfor %}": "531",
	"{% for k, v in {'a': 1}.items() %}{{ k }}={{ v }}{% endfor %}{{ range(3) | join }}":     "a=1012",
	"{% set x = keys + ['c'] %}\n{{ x | map('upper') | join(',') }} {{ name | tojson }}":     `A,B,C "Edge-1.example"`,
	"{% macro m(x) %}<{{ x }}>{% endmacro %}\n{{ m(n) }}{{ ds.meta.get('z', 'g') }}":         "<3>g",
	"{% raw %}{{ .Go }}{% endraw %}\nb{# note #}\nc":                                         "{{ .Go }}bc",
	"a\n  {%- if n %} b {% endif -%}\n c {{ '%02d' | format(n) }}":                           "a b c 03",
	"{% set l = [] %}{% do l.append(n) %}{% with m = l[0] %}{{ m }}{% endwith %}":            "3",
}

func TestRender(t *testing.T) {
	for template, want := range agreed {
		if got, fault := Render(template, variables()); fault != nil || got.Text != want {
			t.Errorf("%q gives %q, %+v; want %q", template, got.Text, fault, want)
		}
	}
}

// Jinja itself, with cloud-init's settings, judges what TestRender expects.
func TestJinjaAgrees(t *testing.T) {
	input, err := json.Marshal([]any{agreed, variables()})
	if err != nil {
		t.Fatal(err)
	}
	// Debian's python3-jinja2 is for this Python, which another on PATH may hide.
	judge := exec.Command("/usr/bin/python3", "-c", `import json, sys, jinja2.sandbox
cases, names = json.load(sys.stdin)
jinja = jinja2.sandbox.SandboxedEnvironment(trim_blocks=True, keep_trailing_newline=True, extensions=["jinja2.ext.do"])
for template, want in cases.items():
    if (got := jinja.from_string(template).render(names)) != want:
        print(repr(template), "gives", repr(got))`)
	judge.Stdin = strings.NewReader(string(input))
	if out, err := judge.CombinedOutput(); err != nil || len(out) > 0 {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestFaults(t *testing.T) {
	for _, c := range []struct {
		template string
		line     int
		want     string
	}{
		{"a\n{{ ds.meta.none_such | lower }}", 2, "ds.meta.none_such"},
		{"{% if n %}\n\n{{ 'a' ~ none_such }}{% endif %}", 3, "none_such"},
		{"{{ [name, none_such] | join }}", 1, "cannot be worked out"},
		{"{{ ds.meta.get('z') }}", 1, "no value"},
		{"{% set x = none_such %}", 1, "cannot be worked out"},
		{"{% if unknown == 'x' %}{% endif %}", 1, "cannot be worked out"},
		{"{{ ds.meta.secret.none_such() }}", 1, "cannot be worked out"},
		{"{{ n % 0 }}", 1, "cannot be worked out"},
		{"a\n{{ .Go }}", 2, "syntax"},
		{"a\n{{ name", 2, "syntax"},
		{"a\n{# open", 2, "syntax"},
		{"{% if n %}", 1, "syntax"},
		{"\n{% include 'jinja_test.go' %}", 2, "stand alone"},
		{"{{ keys | random }}", 1, "same result"},
		{"{{ 'x' * 100000000000 }}", 1, "only for numbers"},
		{"{% for i in range(100000000000) %}{% endfor %}", 1, "steps"},
		{"{% set l = range(999) %}{% for i in l %}{% for j in l if false %}{% endfor %}{% endfor %}", 1, "steps"},
		{"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", 1, "nested"},
		{"{% set s = 'x' %}" + strings.Repeat("{% set s = s ~ s %}", 40), 1, "MiB of text"},
		{strings.Repeat("{% if n %}", 5000), 1, "nested"},
		{"{{ " + strings.Repeat("(", 5000), 1, "a tag is longer"},
		{"{{ n }}" + strings.Repeat("x", maxTemplate), 0, "larger"},
	} {
		got, fault := Render(c.template, variables())
		if fault == nil || fault.Line != c.line || !strings.Contains(fault.Missing+fault.Reason, c.want) ||
			strings.Contains(fault.Missing+fault.Reason, "S3CRET") {
			t.Errorf("%.60q gives %.60q, %+v; want %q on line %d", c.template, got.Text, fault, c.want, c.line)
		}
	}
}

func TestLines(t *testing.T) {
	got, fault := Render("1\n{% for k in keys %}\n3 {{ k }}\n{% endfor %}\n{{ keys | join('\\n') }}\n6\n", variables())
	for i, want := range []int{1, 3, 3, 5, 5, 6} {
		if line := got.Line(i + 1); fault != nil || line != want {
			t.Errorf("line %d of %q is from line %d, want %d (%+v)", i+1, got.Text, line, want, fault)
		}
	}
}

func TestUnconditional(t *testing.T) {
	const template = "a{# x #}\n{% set s = 1 %}b\n{% if x %}\nc{% for %}d{% endfor %}\n{% endif " +
		"%}{% raw %}e{% endraw %}{% if open %}f"
	if got := Unconditional(template); got != "a\nb\n\n\nef" {
		t.Errorf("got %q", got)
	}
}
