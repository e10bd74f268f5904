package config

import (
	"regexp"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/internal/yamldoc"
	"kiln/overlay/config/plan"
)

// Secret is a place in a config that holds a secret.
type Secret struct {
	At diag.Pos
	// Kind is "a token", "a password" or "a private key".
	Kind string
}

const aToken, aPassword, aPrivateKey = "a token", "a password", "a private key"

// gets is what stands between a name and its value in YAML, JSON, a shell and an INI file.
const gets = `["']?[ \t]*[:=][ \t]*["']?`

// secretForms capture a secret's text. Unlike masking, which hides all that it does not know, they
// must be sure, as a build stops on them.
var secretForms = []struct {
	kind string
	form *regexp.Regexp
}{
	{aPrivateKey, regexp.MustCompile(`(-----BEGIN [A-Z ]*PRIVATE KEY|AGE-SECRET-KEY-1)`)},
	{aPrivateKey, regexp.MustCompile(`(?i)(?:private_?key|client-key-data)` + gets + `([\w+/]{40})`)},
	{aToken, regexp.MustCompile(`(?i)(?:token|(?:api|auth)[-_]?key|(?:access|secret)[-_]key|` +
		`(?:client|cluster)[-_]secret)` +
		gets + `([\w+/][^\s"',}]*)`)},
	{aToken, regexp.MustCompile(`(K10[0-9a-f]{64}::\S+)`)},
	// Not what starts a block or a map, nor what a shell or a template fills in.
	{aPassword, regexp.MustCompile(`(?i)(?:password|passphrase|(?:\b|_)(?:passwd|pass|psk)|_pwd)` +
		gets + `((?:\$[\dy]\w?\$|[^\s"'$|>{\[#*&%,}])[^\s"',}]*)`)},
	{aPassword, regexp.MustCompile(`\bauth` + gets + `([A-Za-z0-9+/]{12,}=*)(?:["'\s,}]|$)`)},
	{aPassword, regexp.MustCompile(`//[^\s/:@]*:([^\s/$][^\s/]*)@|\buser(?:name)?=[^\s,%]+%([^\s"',]+)`)},
}

var (
	// noSecret matches what stands after such a name and is none: a switch, a path, a nested key or sudo's ALL.
	noSecret     = regexp.MustCompile(`(?i)^(true|false|yes|no|on|off|null|none|random|all|~|[!]|/[a-z]+/.*|[\w-]+:)$`)
	secretObject = regexp.MustCompile(`(?m)\bkind"?: *"?Secret"?\s*(,|$)`)
	secretData   = regexp.MustCompile(`\b(stringData|data)"?:`)
)

// Secrets lists where a config holds tokens, passwords and private keys: in its text, with the keys
// that kiln ignores, and in what that decodes to.
func Secrets(source plan.Source) []Secret {
	f := finder{seen: map[string]bool{}}
	if text, err := yamldoc.Text(source.Data); err == nil {
		f.scan(string(text), func(line int) diag.Pos { return diag.Pos{File: source.Name, Line: line} })
	}
	f.decoding = true
	p := Translate(Identify(source), nil)
	scan := func(text string, at diag.Pos) {
		f.scan(text, func(int) diag.Pos { return at })
	}
	for _, v := range p.K3s.Env {
		scan(v.Key+"="+v.Value, v.At)
	}
	for _, s := range p.K3s.Secrets() {
		if s.IsURL {
			scan(s.Value, s.At)
		} else {
			f.add(s.At, aToken, s.Value)
		}
	}
	for _, file := range p.Files {
		scan(string(file.Content), file.At)
		if secretObject.Match(file.Content) && secretData.Match(file.Content) {
			f.add(file.At, aPassword, file.Path)
		}
	}
	for _, c := range p.Commands {
		scan(string(c.Script)+strings.Join(c.Argv, " "), c.At)
	}
	for _, u := range p.Users {
		// A plan does not say where a password was written.
		if !slices.ContainsFunc(f.found, func(s Secret) bool { return s.Kind == aPassword }) {
			f.add(diag.Pos{File: source.Name}, aPassword, u.Password)
		}
	}
	return f.found
}

// finder collects secrets.
type finder struct {
	found []Secret
	// decoding is set once the text has been read. What was seen there is not found again.
	decoding bool
	seen     map[string]bool
}

func (f *finder) add(at diag.Pos, kind, value string) {
	if s := (Secret{at, kind}); value != "" && (!f.decoding || !f.seen[value]) && !slices.Contains(f.found, s) {
		f.found = append(f.found, s)
	}
	f.seen[value] = true
}

// maxSecrets is more than anyone will read.
const maxSecrets = 100

func (f *finder) scan(text string, place func(line int) diag.Pos) {
	number := 0
	for line := range strings.Lines(text) {
		if number++; len(f.found) >= maxSecrets {
			return
		}
		// A comment that shows how to give a token holds none, but a key that is commented out is still a key.
		comment := strings.HasPrefix(strings.TrimSpace(line), "#")
		for _, s := range secretForms {
			for _, match := range s.form.FindAllStringSubmatch(line, maxSecrets) {
				value := strings.Join(match[1:], "")
				if !noSecret.MatchString(value) && (!comment || s.kind == aPrivateKey) {
					f.add(place(number), s.kind, value)
				}
			}
		}
	}
}
