package yamldoc

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"

	"kiln/internal/diag"
)

// Scalar is a type that can be written as one scalar, such as a size or a struct's short form.
type Scalar interface {
	SetScalar(text string) error
}

// Places says where each value was written, by paths like "addons[1].name".
type Places map[string]diag.Pos

// At returns the place of a value or, if that was not written, of the nearest one around it.
func (p Places) At(format string, args ...any) diag.Pos {
	path := fmt.Sprintf(format, args...)
	for {
		if at, ok := p[path]; ok || path == "" {
			return at
		}
		path = path[:max(strings.LastIndexAny(path, ".["), 0)]
	}
}

// DecodeFile parses a file of one document into what out points to, by its yaml tags. It reports every
// unknown key and misfit value.
// Keys match as Fold has them, an empty key leaves its field alone, a lone value counts as a list
// of one, and a string takes a scalar's literal text. A field of type diag.Pos gets its struct's place,
// and one of type *yaml.Node its node as it is.
func DecodeFile(file string, data []byte, out any) (Places, error) {
	roots, err := Parse(file, data)
	if err != nil {
		return nil, err
	}
	d := decoder{file: file, places: Places{"": {File: file}}}
	if len(roots) > 1 {
		return nil, diag.Errorf(d.at(roots[1]), "a second document starts here; remove the --- line above it")
	}
	for _, root := range roots {
		d.value(root, reflect.ValueOf(out).Elem(), "")
	}
	return d.places, d.faults.Err()
}

type decoder struct {
	file   string
	places Places
	faults diag.List
}

func (d *decoder) at(n *yaml.Node) diag.Pos { return diag.Pos{File: d.file, Line: n.Line} }

func (d *decoder) misfit(n *yaml.Node, path, want string) {
	d.faults.Errorf(d.at(n), "%s must be %s", cmp.Or(path, "the file"), want)
}

func (d *decoder) value(n *yaml.Node, v reflect.Value, path string) {
	if IsNull(n) {
		return
	}
	if _, placed := d.places[path]; !placed {
		d.places[path] = d.at(n)
	}
	if raw, ok := v.Addr().Interface().(**yaml.Node); ok {
		*raw = n
		return
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	if v.Kind() == reflect.Struct {
		for _, field := range v.Fields() {
			if field.CanSet() && field.Type() == reflect.TypeFor[diag.Pos]() {
				field.Set(reflect.ValueOf(d.places[path]))
			}
		}
	}
	if scalar, ok := v.Addr().Interface().(Scalar); ok && n.Kind == yaml.ScalarNode {
		if err := scalar.SetScalar(n.Value); err != nil {
			d.faults.Errorf(d.at(n), "%s: %v", path, err)
		}
		return
	}
	switch v.Kind() {
	case reflect.Struct, reflect.Map:
		d.mapping(n, v, path)
	case reflect.Slice:
		d.list(n, v, path)
	default:
		d.leaf(n, v, path)
	}
}

func (d *decoder) list(n *yaml.Node, v reflect.Value, path string) {
	v.Set(reflect.MakeSlice(v.Type(), 0, len(n.Content)))
	for _, item := range Items(n) {
		if !IsNull(item) {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			d.value(item, v.Index(v.Len()-1), fmt.Sprintf("%s[%d]", path, v.Len()-1))
		}
	}
}

func (d *decoder) leaf(n *yaml.Node, v reflect.Value, path string) {
	// Quotes and letter case do not change what a number or a boolean means.
	plain := yaml.Node{Kind: n.Kind, Value: strings.ToLower(n.Value)}
	switch kind := v.Kind(); {
	case kind == reflect.String && n.Kind == yaml.ScalarNode:
		v.SetString(n.Value)
	case kind == reflect.String:
		d.misfit(n, path, "a single value; put it in quotes if it holds a colon or brackets")
	case n.Kind == yaml.ScalarNode && plain.Decode(v.Addr().Interface()) == nil:
	case kind == reflect.Bool:
		d.misfit(n, path, "true or false")
	default:
		d.misfit(n, path, "a whole number")
	}
}

func (d *decoder) mapping(n *yaml.Node, v reflect.Value, path string) {
	if _, short := v.Addr().Interface().(Scalar); short && n.Kind == yaml.SequenceNode {
		d.misfit(n, path, "a single value, not a list")
		return
	} else if n.Kind != yaml.MappingNode {
		d.misfit(n, path, "a set of `key: value` lines")
		return
	}
	if v.Kind() == reflect.Map {
		v.Set(reflect.MakeMap(v.Type()))
	}
	for _, field := range Fields(n) {
		name := field.Key.Value
		var target reflect.Value
		if v.Kind() == reflect.Map {
			target = reflect.New(v.Type().Elem()).Elem()
		} else if name, target = d.structField(v, field.Key, path); !target.IsValid() {
			continue
		}
		child := strings.TrimPrefix(path+"."+name, ".")
		if first, repeated := d.places[child]; repeated {
			d.faults.Errorf(d.at(field.Key), "%s is already set on line %d; keep one of them", child, first.Line)
			continue
		}
		d.places[child] = d.at(field.Key)
		d.value(field.Value, target, child)
		if v.Kind() == reflect.Map {
			v.SetMapIndex(reflect.ValueOf(name).Convert(v.Type().Key()), target)
		}
	}
}

func (d *decoder) structField(v reflect.Value, key *yaml.Node, path string) (string, reflect.Value) {
	var known []string
	for field, value := range v.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if name == "" || name == "-" {
			continue
		}
		if Fold(name) == Fold(key.Value) {
			return name, value
		}
		known = append(known, name)
	}
	if path != "" {
		path = " in " + path
	}
	d.faults.Errorf(d.at(key), "unknown key %q%s%s", key.Value, path, diag.SuggestOrList(key.Value, known))
	return "", reflect.Value{}
}
