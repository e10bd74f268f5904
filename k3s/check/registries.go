package check

import (
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	yaml2 "go.yaml.in/yaml/v2"
	"go.yaml.in/yaml/v3"

	"kiln/internal/diag"
	"kiln/internal/yamldoc"
	"kiln/k3s"
)

// Registries reads a registries.yaml as k3s does, which is to the letter: it drops a key of
// another spelling in silence, and exits on a value of another type.
func Registries(f k3s.File) diag.List {
	r := registriesReader{file: f}
	roots, err := yamldoc.Parse(f.Path, f.Data)
	if err != nil {
		d := diag.At(diag.Pos{}, err)
		r.found.Errorf(f.Locate(d.Line), "%s %s", f.Path, d.Message)
		return r.found
	}
	if len(roots) > 1 {
		r.warn(roots[1], "k3s reads only a file's first YAML document; remove the --- above this line")
	}
	if len(roots) == 0 {
		return nil
	}
	auth := r.fields(shapes{"username": r.text, "password": r.text, "auth": r.text, "identity_token": r.text})
	tls := r.fields(shapes{
		"ca_file": r.text, "cert_file": r.text, "key_file": r.text, "insecure_skip_verify": r.boolean,
	})
	r.fields(shapes{
		"mirrors": r.hosts(r.fields(shapes{"endpoint": r.endpoints, "rewrite": r.rewrites})),
		"configs": r.hosts(r.fields(shapes{"auth": auth, "tls": tls})),
		"auths": func(name string, n *yaml.Node) {
			r.hosts(auth)(name, n)
			r.warn(n, "k3s does not use auths; write each login under configs, as HOST: {auth: {…}}")
		},
	})("registries.yaml", roots[0])
	return r.found
}

// shape checks the value of the key name. No message holds a value, or a key that kiln does not know.
type shape func(name string, n *yaml.Node)

type shapes map[string]shape

type registriesReader struct {
	file  k3s.File
	found diag.List
}

func (r *registriesReader) warn(n *yaml.Node, message string) {
	r.found.Warnf(r.file.Locate(n.Line), "%s", message)
}

// is reports whether n holds a value of that kind. k3s takes an empty one of any.
func (r *registriesReader) is(kind yaml.Kind, name string, n *yaml.Node, want string) bool {
	if !yamldoc.IsNull(n) && n.Kind != kind {
		r.found.Errorf(r.file.Locate(n.Line), "%s must be %s, or k3s exits", name, want)
	}
	return !yamldoc.IsNull(n) && n.Kind == kind
}

func (r *registriesReader) entries(name string, n *yaml.Node) []yamldoc.Field {
	r.is(yaml.MappingNode, name, n, "a set of `key: value` lines")
	var fields []yamldoc.Field
	for _, f := range yamldoc.Fields(n) {
		if r.is(yaml.ScalarNode, "a key under "+name, f.Key, "text") {
			// A value's fault is named at its key.
			value := *f.Value
			value.Line = f.Key.Line
			fields = append(fields, yamldoc.Field{Key: f.Key, Value: &value})
		}
	}
	return fields
}

func (r *registriesReader) fields(known shapes) shape {
	names := slices.Sorted(maps.Keys(known))
	return func(name string, n *yaml.Node) {
		for _, f := range r.entries(name, n) {
			if check, ok := known[f.Key.Value]; ok {
				check(f.Key.Value, f.Value)
			} else if f.Value.Anchor == "" {
				r.warn(f.Key, "k3s drops this key, which it does not know under "+name+
					diag.SuggestOrList(f.Key.Value, names))
			}
		}
	}
}

func (r *registriesReader) hosts(check shape) shape {
	return func(name string, n *yaml.Node) {
		seen := map[string]bool{}
		for _, f := range r.entries(name, n) {
			switch host := f.Key.Value; {
			case seen[host]:
				r.warn(f.Key, "this registry comes twice under "+name+", and k3s drops the first; join the two")
			case strings.Contains(host, "/"):
				r.warn(f.Key, "k3s matches a registry under "+name+" by HOST or HOST:PORT; "+
					"remove the scheme and the path")
			}
			seen[f.Key.Value] = true
			check("a registry of "+name, f.Value)
		}
	}
}

func (r *registriesReader) text(name string, n *yaml.Node) {
	if r.is(yaml.ScalarNode, name, n, "one value") && !strings.HasPrefix(n.ShortTag(), "!!") {
		r.warn(n, name+" starts with !, which YAML takes for a tag and k3s drops; put it in quotes")
	}
}

func (r *registriesReader) boolean(name string, n *yaml.Node) {
	const want = "true or false, without quotes"
	if r.is(yaml.ScalarNode, name, n, want) && (n.Style != 0 || yaml2.Unmarshal([]byte(n.Value), new(bool)) != nil) {
		r.found.Errorf(r.file.Locate(n.Line), "%s must be %s, or k3s exits", name, want)
	}
}

func (r *registriesReader) endpoints(name string, n *yaml.Node) {
	if !r.is(yaml.SequenceNode, name, n, "a list, such as [https://mirror.example.com]") {
		return
	}
	for _, item := range n.Content {
		if r.is(yaml.ScalarNode, "an endpoint", item, "one URL") && !IsEndpoint(item.Value) {
			r.warn(item, "k3s drops this endpoint; write a URL such as https://mirror.example.com:5000")
		}
	}
}

// IsEndpoint reports whether k3s takes text for the address of a mirror.
func IsEndpoint(text string) bool {
	if !strings.Contains(text, "://") {
		text = "//" + text
	}
	_, err := url.Parse(text)
	return err == nil
}

func (r *registriesReader) rewrites(name string, n *yaml.Node) {
	for _, f := range r.entries(name, n) {
		if _, err := regexp.Compile(f.Key.Value); err != nil {
			r.warn(f.Key, "k3s drops this rewrite, as its key is not a regular expression; mend it")
		}
		r.text("a rewrite", f.Value)
	}
}
