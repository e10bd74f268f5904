package addon

import (
	"bytes"
	"fmt"

	yaml11 "go.yaml.in/yaml/v2"
	"go.yaml.in/yaml/v3"

	"kiln/internal/diag"
	"kiln/internal/kubeobject"
)

// object is a kubeobject.Object of an addon.
type object struct {
	body map[string]any
	// source is where the object came from, and node its text there, unless kiln made it.
	source diag.Pos
	node   *yaml.Node
	// implied marks the namespace that kiln adds for a chart.
	implied bool
}

func (o object) shared() kubeobject.Object {
	return kubeobject.Object{Body: o.body, Source: o.source, Node: o.node}
}

func (o object) kind() string               { return o.shared().Kind() }
func (o object) name() string               { return o.shared().Name() }
func (o object) get(keys ...string) any     { return o.shared().Get(keys...) }
func (o object) text(keys ...string) string { return o.shared().Text(keys...) }
func (o object) at(path ...any) diag.Pos    { return o.shared().At(path...) }

// mapping returns the mapping under a path of keys, and makes it if need be.
func (o object) mapping(keys ...string) map[string]any {
	parent := o.body
	for _, key := range keys {
		child, ok := parent[key].(map[string]any)
		if !ok {
			child = map[string]any{}
			parent[key] = child
		}
		parent = child
	}
	return parent
}

// encode writes objects with sorted keys, in the YAML 1.1 that k3s reads.
func encode(objects []object) ([]byte, error) {
	var out bytes.Buffer
	for _, o := range objects {
		text, err := yaml11.Marshal(o.body)
		if err != nil {
			return nil, fmt.Errorf("cannot write %s: %w", o.identity(), err)
		}
		out.WriteString("---\n")
		out.Write(text)
	}
	return out.Bytes(), nil
}
