package seed

import (
	"fmt"
	"maps"
	"strings"

	"kiln/internal/jsonvalue"
)

// object is a Kubernetes object of any kind.
type object map[string]any

func (o object) get(keys ...string) any     { return jsonvalue.Get(map[string]any(o), keys...) }
func (o object) text(keys ...string) string { return jsonvalue.Text(map[string]any(o), keys...) }

func (o object) mapping(keys ...string) map[string]any {
	fields, _ := o.get(keys...).(map[string]any)
	return fields
}

// essence is the object without what changes by itself.
func (o object) essence() map[string]any {
	essence := maps.Clone(o)
	delete(essence, "status")
	essence["metadata"] = map[string]any{"labels": o.get("metadata", "labels"), "annotations": o.get("metadata", "annotations")}
	return essence
}

// digest changes when the essence does. Package fmt prints maps in order of key.
func (o object) digest() string { return checksum(fmt.Appendf(nil, "%#v", o.essence())) }

// controllerOf returns the program that last set a field, or "" if that was k3s's deploy controller
// or, by way of kubectl, a person. A list counts as one field.
func (o object) controllerOf(path []string) string {
	keys := []string{"fieldsV1"}
	for _, key := range path {
		if strings.HasPrefix(key, "[") {
			break
		}
		keys = append(keys, "f:"+key)
	}
	controller := ""
	entries, _ := o.get("metadata", "managedFields").([]any)
	for _, item := range entries {
		entry, _ := item.(map[string]any)
		switch manager := object(entry).text("manager"); {
		case object(entry).get(keys...) == nil, strings.HasPrefix(manager, "deploy@"):
		case strings.HasPrefix(manager, "kubectl"):
			return ""
		default:
			controller = manager
		}
	}
	return controller
}

// dropNulls removes keys that were left empty. In a patch they would delete what others set.
func dropNulls(value any) {
	switch value := value.(type) {
	case map[string]any:
		maps.DeleteFunc(value, func(_ string, child any) bool { return child == nil })
		for _, child := range value {
			dropNulls(child)
		}
	case []any:
		for _, child := range value {
			dropNulls(child)
		}
	}
}
