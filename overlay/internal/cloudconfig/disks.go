package cloudconfig

import "kiln/overlay/internal/value"

// disks holds the entries of cloud-init's disk_setup and device_aliases, by key.
type disks struct {
	tables, aliases map[string]*value.Value
}

func (d *disks) readTables(v value.Value) {
	for _, table := range v.Entries() {
		*entry(&d.tables, table.Key) = table
	}
}

func (d *disks) readAliases(v value.Value) {
	for _, alias := range v.Entries() {
		*entry(&d.aliases, alias.Key) = alias
	}
}
