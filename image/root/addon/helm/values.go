package helm

import (
	"go.yaml.in/yaml/v3"

	"kiln/image/spec"
	"kiln/internal/diag"
	"kiln/internal/kubeobject"
	"kiln/internal/yamldoc"
)

// readValues merges a chart's values files and then its values, as Helm merges -f options.
func readValues(c *spec.Chart, findings *diag.List) (map[string]any, error) {
	values := map[string]any{}
	merge := func(file string, roots ...*yaml.Node) error {
		for _, root := range roots {
			more, ok := asJSON(kubeobject.Value(file, root, findings)).(map[string]any)
			if !ok {
				return diag.Errorf(diag.Pos{File: file, Line: root.Line}, "values must be a set of `key: value` lines")
			}
			mergeValues(values, more)
		}
		return nil
	}
	for _, path := range c.ValuesFiles {
		data, err := yamldoc.ReadFile(string(path))
		if err != nil {
			return nil, diag.Errorf(c.At, "cannot read the values: %v", err)
		}
		roots, err := yamldoc.Parse(string(path), data)
		if err == nil {
			err = merge(string(path), roots...)
		}
		if err != nil {
			return nil, err
		}
	}
	if c.Values == nil {
		return values, nil
	}
	return values, merge(c.At.File, c.Values)
}

func mergeValues(into, from map[string]any) {
	for key, value := range from {
		old, wasMap := into[key].(map[string]any)
		if more, isMap := value.(map[string]any); wasMap && isMap {
			mergeValues(old, more)
		} else {
			into[key] = value
		}
	}
}

// asJSON returns a deep copy in which, as for Helm, every number is a float.
func asJSON(value any) any {
	switch value := value.(type) {
	case map[string]any:
		return copyMapping(value)
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = asJSON(item)
		}
		return items
	case int:
		return float64(value)
	case int64:
		return float64(value)
	case uint64:
		return float64(value)
	}
	return value
}

func copyMapping(from map[string]any) map[string]any {
	to := make(map[string]any, len(from))
	for key, value := range from {
		to[key] = asJSON(value)
	}
	return to
}
