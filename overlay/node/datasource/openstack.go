package datasource

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
)

// openStackDir has the same layout on a config drive and in the metadata service.
const openStackDir = "openstack/latest/"

func isOpenStack(dmi func(string) string) bool {
	names := []string{"OpenStack Nova", "OpenStack Compute"}
	return slices.Contains(names, dmi("product_name")) ||
		slices.Contains(append(names, "OpenTelekomCloud", "SAP CCloud VM", "HUAWEICLOUD"), dmi("chassis_asset_tag"))
}

type openStackMeta struct {
	UUID     string            `json:"uuid"`
	Hostname string            `json:"hostname"`
	Zone     string            `json:"availability_zone"`
	Keys     map[string]string `json:"public_keys"`
	// Interfaces points to an ifupdown file.
	Interfaces map[string]string `json:"network_config"`
	Files      []struct{}        `json:"files"`
}

func readOpenStack(r *reader) (_ files, meta openStackMeta) {
	var all object
	r.decode(r.required, openStackDir+"meta_data.json", &meta, &all)
	m := metaData{InstanceID: meta.UUID, Hostname: meta.Hostname}
	for _, name := range slices.Sorted(maps.Keys(meta.Keys)) {
		m.Keys = append(m.Keys, lines(meta.Keys[name])...)
	}
	// It is new at each request, and the kept copy would be written each time.
	delete(all, "random_seed")
	return files{
		meta: encode(m), user: r.optional(openStackDir + "user_data"),
		vendor:   vendorConfig(r.optional(openStackDir + "vendor_data.json")),
		vendor2:  vendorConfig(r.optional(openStackDir + "vendor_data2.json")),
		instance: newInstanceData("openstack", "", meta.Zone, all),
	}, meta
}

// vendorConfig returns the part of vendor_data.json that is meant for cloud-init: a string or a list of
// them, alone or under that key.
func vendorConfig(data []byte) []byte {
	var wrapped struct {
		Config json.RawMessage `json:"cloud-init"`
	}
	if json.Unmarshal(data, &wrapped) == nil {
		data = wrapped.Config
	}
	var parts []string
	if json.Unmarshal(data, &parts) == nil && len(parts) > 0 {
		return append([]byte("#cloud-config-archive\n"), encode(parts)...)
	}
	var text string
	_ = json.Unmarshal(data, &text) // Anything else is not for cloud-init.
	return []byte(text)
}

// readConfigDrive also reads the network, which may have no DHCP where a drive is used.
func (l *loader) readConfigDrive(r *reader) (files, error) {
	f, meta := readOpenStack(r)
	if r.err != nil {
		return files{}, r.err
	}
	f.instance.V1.Cloud, f.instance.V1.Platform = "configdrive", "configdrive"
	if len(meta.Files) > 0 {
		l.warn(errors.New("config-2: injected files are not written; put them under write_files"))
	}
	var network networkData
	var all object
	found := r.decode(r.optional, openStackDir+"network_data.json", &network, &all)
	if found && len(network.Links) > 0 {
		f.network, f.instance.DS["network_json"] = network.version1(), all
	} else if !found && r.err == nil && meta.Interfaces != nil {
		l.warn(errors.New("config-2: the network is given only as an ifupdown file, which is not read; " +
			"in Proxmox, set citype to nocloud"))
	}
	return f, r.err
}
