package yamldoc

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"kiln/internal/diag"
)

type sample struct {
	Name     string            `yaml:"name"`
	SlotSize int               `yaml:"slotSize"`
	Preload  *bool             `yaml:"preload"`
	Items    []string          `yaml:"items"`
	Labels   map[string]string `yaml:"labels"`
	Inner    []inner           `yaml:"inner"`
}

type inner struct {
	At   diag.Pos `yaml:"-"`
	Name string   `yaml:"name"`
}

func TestFilesAsUsersSaveThem(t *testing.T) {
	const clean = "name: café\nslotSize: 4\npreload: false\nitems: [0644]\nlabels: {a: 1e3}\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	want := sample{
		Name: "café", SlotSize: 4, Preload: new(false), Items: []string{"0644"}, Labels: map[string]string{"a": "1e3"},
	}
	for name, text := range map[string]string{
		"clean":           clean,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":             "\ufeff" + clean,
		"UTF-16":          utf16,
		"Latin-1 comment": "# caf\xe9\n" + clean,
		"empty keys":      "---\n" + clean + "inner:\n---\n",
		"other spellings": "Name: café\nslot_size: '4'\nPRELOAD: No\nitems: 0644\nlabels: {<<: {a: 1e3}}\n",
	} {
		var got sample
		if _, err := DecodeFile("f.yaml", []byte(text), &got); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestFaultsNameTheirLine(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	for _, c := range []struct{ text, want string }{
		{"name: a\nitmes: []\n", `f.yaml:2: unknown key "itmes"; did you mean "items"?`},
		{"inner:\n- zzz: 1\n", `f.yaml:2: unknown key "zzz" in inner[0]; use one of name`},
		{"name: a\nName: b\n", "f.yaml:2: name is already set on line 1"},
		{"name: [a]\n", "f.yaml:1: name must be a single value"},
		{"\nslotSize: big\n", "f.yaml:2: slotSize must be a whole number"},
		{"preload: maybe\n", "f.yaml:1: preload must be true or false"},
		{"- a\n", "f.yaml:1: the file must be a set of"},
		{"name: a\n---\nname: b\n", "f.yaml:3: a second document starts here"},
		{"items:\n\t- a\n", "f.yaml:2: is not valid YAML"},
		{"labels:\n\u00a0\u00a0a: b\n", "f.yaml:2: has no-break spaces"},
		{"\nname: “a: b”\n", "f.yaml:2: has typographic (curly) quotes"},
		{"\nname: caf\xe9\n", "f.yaml:2: holds a character that is not UTF-8"},
		{"name: *hunter2\n", "f.yaml: a value starts with * but names no anchor"},
		{"items: " + strings.Repeat("[", MaxDepth) + strings.Repeat("]", MaxDepth), "nested more than 100"},
		{"items: " + strings.Repeat("[", 50000), "nested more than 100"},
		{"items: &a [*a]\n", "nested more than 100"},
		{bomb, "with its aliases written out"},
		{strings.Repeat("#", MaxSize+1), "larger than the limit of 16 MiB"},
	} {
		_, err := DecodeFile("f.yaml", []byte(c.text), &sample{})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.40q: got %v, want %s", c.text, err, c.want)
		}
	}
}

func TestPlaces(t *testing.T) {
	var got sample
	places, err := DecodeFile("f.yaml", []byte("name: a\ninner:\n  - name: b\n  - name: c\n"), &got)
	if err != nil {
		t.Fatal(err)
	}
	if line := got.Inner[1].At.Line; line != 4 {
		t.Errorf("the second item is on line %d, want 4", line)
	}
	for path, want := range map[string]int{"inner": 2, "inner[0].name": 3, "inner[1].unwritten": 4, "unwritten": 0} {
		if at := places.At("%s", path); at != (diag.Pos{File: "f.yaml", Line: want}) {
			t.Errorf("%s is at %v, want line %d", path, at, want)
		}
	}
}
