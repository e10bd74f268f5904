package drift

import (
	"fmt"
	"maps"
	"strings"

	"kiln/internal/jsonvalue"
	"kiln/internal/store"
)

// essence is the object without what changes by itself.
func essence(o jsonvalue.Object) map[string]any {
	essence := maps.Clone(o)
	delete(essence, "status")
	essence["metadata"] = map[string]any{
		"labels":      o.Get("metadata", "labels"),
		"annotations": o.Get("metadata", "annotations"),
	}
	return essence
}

// digest changes when the essence does. Package fmt prints maps in order of key.
func digest(o jsonvalue.Object) string { return store.Checksum(fmt.Appendf(nil, "%#v", essence(o))) }

// controllerOf returns the program that last set a field, or "" if that was k3s's deploy controller
// or, by way of kubectl, a person. A list counts as one field.
func controllerOf(o jsonvalue.Object, path []string) string {
	keys := []string{"fieldsV1"}
	for _, key := range path {
		if strings.HasPrefix(key, "[") {
			break
		}
		keys = append(keys, "f:"+key)
	}
	controller := ""
	for _, entry := range o.Items("metadata", "managedFields") {
		switch manager := entry.Text("manager"); {
		case entry.Get(keys...) == nil, strings.HasPrefix(manager, "deploy@"):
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
