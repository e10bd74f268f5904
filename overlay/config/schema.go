package config

import (
	"encoding/json"
	"maps"
	"slices"

	"kiln/internal/backup"
	"kiln/internal/schema"
	"kiln/overlay/config/value"
)

// Schema returns a JSON Schema that offers the known keys. It judges no value: the dialects allow too many forms.
func Schema() ([]byte, error) {
	offer := func(keys value.Keys) *schema.Schema { return schema.Keys(slices.Collect(maps.Keys(keys))...) }
	t := read(nil, nil)
	s := offer(t.topKeys())
	for _, names := range unsupported {
		for _, name := range names {
			delete(s.Properties, name)
		}
	}
	s.Properties["k3os"], s.Properties["k3s"] = offer(t.k3osKeys()), offer(t.k3s.K3sKeys())
	s.Properties["install"], s.Properties["upgrade"] = offer(t.installKeys(value.Value{})), offer(t.upgradeKeys())
	s.Properties["backup"] = offer(backupKeys(new(backup.Schedule)))
	s.Properties["k3s"].Properties["config"] = schema.Keys(t.Distribution.SettingNames()...)
	return json.MarshalIndent(s.Document("A cloud-config for kiln"), "", " ")
}
