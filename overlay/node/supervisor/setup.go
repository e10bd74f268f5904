package supervisor

import (
	"encoding/json"
	"slices"

	"go.yaml.in/yaml/v3"

	"kiln/k3s"
)

// Setup is everything that k3s reads at its start. k3s runs from a copy of it and not from the users'
// files, so that a bad edit never reaches it and going back touches none of them.
type Setup struct {
	Config *k3s.Config `json:"config"`
	// NodeName is the node-name setting, or else the host's name.
	NodeName   string `json:"nodeName"`
	Registries []byte `json:"registries,omitempty"`
}

// NewSetup returns the Setup of a host. registries is the text of registries.yaml.
func NewSetup(config *k3s.Config, hostname string, registries []byte) *Setup {
	return &Setup{Config: config, NodeName: config.NodeName(hostname), Registries: registries}
}

// mayBeOutside reports whether k3s, at this health, may be outside the cluster that it belongs in: it is
// still joining, or has started one of its own where it should have come back to another.
func (s *Setup) mayBeOutside(health Health) bool {
	if s.Config.Joins() || s.Config.Datastore() == k3s.External {
		return health == Starting
	}
	return health == Healthy && s.Config.Datastore() == k3s.Etcd
}

// changes names what k3s would see differently in next. Comments and order do not count.
func (s *Setup) changes(next *Setup) []string {
	names := k3s.Changed(s.Config, next.Config)
	if s.NodeName != next.NodeName && !slices.Contains(names, k3s.NodeNameSetting) {
		names = append(names, k3s.NodeNameSetting)
	}
	if canonical(s.Registries) != canonical(next.Registries) {
		names = append(names, "registries.yaml")
	}
	return names
}

func same(a, b *Setup) bool { return a != nil && b != nil && (a == b || len(a.changes(b)) == 0) }

func canonical(text []byte) string {
	var value any
	if yaml.Unmarshal(text, &value) != nil {
		return string(text)
	}
	sorted, err := json.Marshal(value)
	if err != nil {
		return string(text)
	}
	return string(sorted)
}

// AllowsHostname reports whether the host can take a name without becoming another node.
func (s *Setup) AllowsHostname(name string) bool {
	return s.Config.NodeName(name) == s.NodeName
}
