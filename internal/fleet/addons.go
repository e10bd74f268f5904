package fleet

import (
	"encoding/json"
	"strings"
)

// AddonsConfigMap is where, in kube-system, each server says what manifests it holds.
const AddonsConfigMap = "kiln-addons"

// ServerPrefix and a server's name are the key of its Holdings in the ConfigMap.
const ServerPrefix = "server."

// ByHand stands in Holdings.Files for a user's own manifest that is named like an omitted component.
const ByHand = "by hand"

// Holdings is one server's entry in the ConfigMap.
type Holdings struct {
	Format  int    `json:"format"`
	Version string `json:"version"`
	// Files maps an Addon's name to the checksum of this server's file, or to why there is none.
	Files map[string]string `json:"files"`
	// Agentless servers have no Node that could show them to be gone.
	Agentless bool `json:"agentless,omitempty"`
}

// PlacedByHand reports whether, by the ConfigMap's data, an Addon with a component's name is a user's own.
func PlacedByHand(data map[string]string, name string) bool {
	for key, text := range data {
		var h Holdings
		if strings.HasPrefix(key, ServerPrefix) && json.Unmarshal([]byte(text), &h) == nil && h.Files[name] == ByHand {
			return true
		}
	}
	return false
}
