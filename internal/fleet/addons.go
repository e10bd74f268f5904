package fleet

import (
	"encoding/json"
	"strings"
)

// AddonLedger is the ConfigMap in kube-system where each server says what manifests it holds.
const AddonLedger = "kiln-addons"

// ServerPrefix and a server's name are the key of its Holdings in the ledger.
const ServerPrefix = "server."

// ByHand stands in Holdings.Files for a user's own manifest that is named like an omitted component.
const ByHand = "by hand"

// Holdings is one server's entry in the ledger.
type Holdings struct {
	Format  int    `json:"format"`
	Version string `json:"version"`
	// Files maps an Addon's name to the checksum of this server's file, or to why there is none.
	Files map[string]string `json:"files"`
	// Agentless servers have no Node that could show them to be gone.
	Agentless bool `json:"agentless,omitempty"`
}

// PlacedByHand reports whether, by the ledger's data, an Addon with a component's name is a user's own.
func PlacedByHand(ledger map[string]string, name string) bool {
	for key, text := range ledger {
		var h Holdings
		if strings.HasPrefix(key, ServerPrefix) && json.Unmarshal([]byte(text), &h) == nil && h.Files[name] == ByHand {
			return true
		}
	}
	return false
}
