// Package schema writes JSON Schemas, which give editors the keys of kiln's files.
package schema

import (
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Schema is the part of JSON Schema, draft 7, that kiln uses. The zero Schema allows anything.
type Schema struct {
	Dialect    string             `json:"$schema,omitempty"`
	Title      string             `json:"title,omitempty"`
	Type       []string           `json:"type,omitempty"`
	Examples   []string           `json:"examples,omitempty"`
	Properties map[string]*Schema `json:"properties,omitempty"`
	// Others is false or a *Schema.
	Others any     `json:"additionalProperties,omitempty"`
	Items  *Schema `json:"items,omitempty"`
}

// Document makes s the root of a file.
func (s *Schema) Document(title string) *Schema {
	s.Dialect, s.Title = "http://json-schema.org/draft-07/schema#", title
	return s
}

// Keys returns a schema that offers keys, and allows any value and any other key.
func Keys(names ...string) *Schema {
	s := &Schema{Properties: map[string]*Schema{}}
	for _, name := range names {
		s.Properties[name] = &Schema{}
	}
	return s
}

var scalar = []string{"string", "number", "boolean", "null"}

// Of returns the schema of a type as yamldoc decodes it: null is always allowed, and so is a lone
// item in place of a list.
func Of(t reflect.Type) *Schema {
	if t == reflect.TypeFor[yaml.Node]() {
		return &Schema{}
	}
	s := &Schema{Type: scalar}
	switch t.Kind() {
	case reflect.Pointer:
		return Of(t.Elem())
	case reflect.Interface:
		return &Schema{}
	case reflect.Slice:
		s = Of(t.Elem())
		s.Type, s.Items = append([]string{"array"}, s.Type...), Of(t.Elem())
	case reflect.Map:
		s.Type, s.Others = []string{"object", "null"}, Of(t.Elem())
	case reflect.Struct:
		s = &Schema{Type: []string{"object", "null"}, Properties: map[string]*Schema{}, Others: false}
		if _, short := reflect.PointerTo(t).MethodByName("SetScalar"); short {
			s.Type = append(s.Type, "string")
		}
		for field := range t.Fields() {
			if name, _, _ := strings.Cut(field.Tag.Get("yaml"), ","); name != "-" && name != "" {
				s.Properties[name] = Of(field.Type)
			}
		}
	}
	return s
}
