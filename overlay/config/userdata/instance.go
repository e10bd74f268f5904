package userdata

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"kiln/internal/yamldoc"
	"kiln/overlay/config/draft"
	"kiln/overlay/config/jinja"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/value"
)

func (r *Reader) hasMetaData() bool {
	return slices.ContainsFunc(r.Sources, func(s plan.Source) bool { return s.Kind == plan.MetaData })
}

// instanceData returns cloud-init's instance data. It is NoCloud's, made from the meta-data, under what a cloud adds.
func (r *Reader) instanceData() map[string]any {
	meta, v1, ds := map[string]any{}, map[string]any{}, map[string]any{}
	for _, s := range r.Sources {
		if s.Kind != plan.MetaData {
			continue
		}
		own, data := reparse(s.Data), s.Instance
		if own.Get("v1").IsMap() && own.Get("ds").IsMap() {
			data = s.Data
		} else {
			maps.Copy(meta, plainMap(own.Node))
			maps.Copy(v1, standardKeys(own))
		}
		cloud := plainMap(reparse(data).Node)
		maps.Copy(v1, submap(cloud, "v1"))
		maps.Copy(meta, submap(submap(cloud, "ds"), "meta_data"))
		maps.Copy(meta, submap(submap(cloud, "ds"), "meta-data"))
		maps.Copy(ds, submap(cloud, "ds"))
	}
	ds["meta_data"], ds["meta-data"] = meta, meta
	all := r.imageKeys()
	if !r.hasMetaData() {
		for _, key := range []string{"instance_id", "local_hostname", "cloud_name", "cloud_id", "platform"} {
			all[key] = jinja.Unknown
		}
		return map[string]any{"v1": all, "ds": jinja.Unknown}
	}
	maps.Copy(all, map[string]any{
		"instance_id": "nocloud", "cloud_name": "unknown", "platform": "nocloud", "public_ssh_keys": []any{},
	})
	maps.Copy(all, v1)
	if all["cloud_id"] == nil {
		if all["cloud_id"] = all["cloud_name"]; all["cloud_name"] == "unknown" {
			all["cloud_id"] = all["platform"]
		}
	}
	for _, key := range []string{"instance_id", "local_hostname", "cloud_name", "availability_zone"} {
		if all[key] != nil {
			all[strings.ReplaceAll(key, "_", "-")] = all[key]
		}
	}
	return map[string]any{"v1": all, "ds": ds}
}

// imageKeys are those of v1 that describe the system.
func (r *Reader) imageKeys() map[string]any {
	keys := map[string]any{
		"distro": "debian", "variant": "debian", "distro_version": "13", "distro_release": "trixie",
		"machine": jinja.Unknown, "kernel_release": jinja.Unknown,
	}
	if r.Image != nil {
		if machine := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[r.Image.Arch]; machine != "" {
			keys["machine"] = machine
		}
		if r.Image.Kernel != "" {
			keys["kernel_release"] = r.Image.Kernel
		}
	}
	return keys
}

// standardKeys are those of v1 that meta-data gives.
func standardKeys(meta value.Value) map[string]any {
	hostname, _, _ := strings.Cut(LocalHostname(meta).Word(), ".")
	keys := map[string]any{
		"instance_id": meta.Get("instance-id").Word(), "local_hostname": hostname, "region": meta.Get("region").Word(),
		"cloud_name": strings.ToLower(meta.Get("cloud-name").Word()),
		"availability_zone": cmp.Or(meta.Get("availability-zone").Word(),
			meta.Get("placement").Get("availability-zone").Word()),
	}
	maps.DeleteFunc(keys, func(_ string, text any) bool { return text == "" })
	var public []any
	EachPublicKey(meta.Get("public-keys"), value.EachItem(func(v value.Value) {
		for _, line := range v.Lines() {
			public = append(public, line.Word())
		}
	}))
	if public != nil {
		keys["public_ssh_keys"] = public
	}
	return keys
}

// reparse parses meta-data once more. Its faults are reported where it is read as a source.
func reparse(data []byte) value.Value {
	root := &yaml.Node{Kind: yaml.MappingNode}
	if roots, err := draft.Parse("", data); err == nil && len(roots) > 0 {
		root = roots[0]
	}
	return new(value.Report).Root("", root)
}

func submap(m map[string]any, key string) map[string]any {
	inner, _ := m[key].(map[string]any)
	return inner
}

// plainMap leaves out empty keys, which Python would print as None.
func plainMap(n *yaml.Node) map[string]any {
	m := map[string]any{}
	for _, field := range yamldoc.Fields(n) {
		if !yamldoc.IsNull(field.Value) {
			m[field.Key.Value] = plainValue(field.Value)
		}
	}
	return m
}

func plainValue(n *yaml.Node) any {
	switch n.Kind {
	case yaml.MappingNode:
		return plainMap(n)
	case yaml.SequenceNode:
		items := make([]any, len(n.Content))
		for i, item := range n.Content {
			items[i] = plainValue(item)
		}
		return items
	}
	// cloud-init reads YAML 1.1, in which a bare yes or off is a boolean.
	if truth, ok := booleans[strings.ToLower(n.Value)]; ok && n.Style == 0 {
		return truth
	}
	// A number such as 007 or 1.30 keeps its text, as everywhere in a config.
	var number any
	if n.Decode(&number) == nil && fmt.Sprint(number) == n.Value {
		return number
	}
	return n.Value
}

var (
	booleans      = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}
	jinjaOperator = regexp.MustCompile(`[-+/*%~\[\](){}=<>.:|,;]`)
)

// withAliases returns a deep copy in which a key such as local-hostname is also there as local_hostname.
func withAliases(m map[string]any) map[string]any {
	result := make(map[string]any, len(m))
	for key, v := range m {
		if inner, ok := v.(map[string]any); ok {
			v = withAliases(inner)
		}
		result[key] = v
	}
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if alias := jinjaOperator.ReplaceAllString(key, "_"); result[alias] == nil {
			result[alias] = result[key]
		}
	}
	return result
}

// LocalHostname returns the name that meta-data gives the host. cloud-init makes one of an address.
func LocalHostname(meta value.Value) value.Value {
	v := meta.Get("local-hostname")
	if v.IsEmpty() {
		v = meta.Get("hostname")
	}
	if v.IsScalar() {
		if addr, err := netip.ParseAddr(v.Word()); err == nil && addr.Is4() {
			return v.WithText("ip-" + strings.ReplaceAll(addr.String(), ".", "-"))
		}
	}
	return v
}

// EachPublicKey takes a key, a list, or EC2's map of named keys.
func EachPublicKey(v value.Value, read func(value.Value)) {
	if !v.IsMap() {
		read(v)
		return
	}
	for _, entry := range v.Entries() {
		EachPublicKey(entry, read)
	}
}
