package config

import (
	"cmp"
	"net/netip"
	"strings"

	"kiln/overlay/config/value"
)

// readMetaData reads what a cloud says of the instance. Clouds put much else there that asks for
// nothing, so only keys that were clearly meant to act are warned of.
func (t *translator) readMetaData(v value.Value) {
	keys := value.Keys{
		"instance-id":      value.Into(&t.plan.InstanceID, value.Value.Word),
		"public-keys":      func(v value.Value) { eachPublicKey(v, t.users.shared.readKeys) },
		"public-keys-data": t.readNamedKeys,
		"network": func(network value.Value) {
			if !network.IsScalar() {
				t.network.Read(network)
			} else if data, ok := t.decode(network, v.Get("network.encoding")); ok {
				for _, root := range t.embedded(network, data) {
					t.network.Read(root)
				}
			}
		},
		"network-interfaces": value.Unsupported("describe the network in a network-config file"),
	}
	config := t.topKeys()
	for _, entry := range v.Entries() {
		switch name := keys.Find(entry.Key); {
		case entry.IsEmpty() || strings.EqualFold(entry.Key, "hostname"):
		case name != "":
			keys[name](entry)
		case config.Find(entry.Key) != "":
			entry.Warnf("is ignored in meta-data; put it in user-data")
		}
	}
	t.vital(t.readCloudHostname)(localHostname(v))
}

// localHostname returns the name that meta-data gives the host. cloud-init makes one of an address.
func localHostname(meta value.Value) value.Value {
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

// readCloudHostname shortens the name as cloud-init does.
func (t *translator) readCloudHostname(v value.Value) {
	switch name := hostName(v); {
	case strings.Contains(name, "."):
		t.names.setFQDN(t.part, name)
	case name != "":
		t.names.setHostname(t.part, name)
	}
}

// eachPublicKey takes a key, a list, or EC2's map of named keys.
func eachPublicKey(v value.Value, read func(value.Value)) {
	if !v.IsMap() {
		read(v)
		return
	}
	for _, entry := range v.Entries() {
		eachPublicKey(entry, read)
	}
}

// readNamedKeys takes GCP's lines of USER:KEY. A project's keys are mostly for people who have no login here.
func (t *translator) readNamedKeys(v value.Value) {
	// The users are known only once all sources have been read.
	t.refer(v, loginUser, func(*account) {
		given := false
		for _, item := range v.Items() {
			name, key, _ := strings.Cut(item.Word(), ":")
			if name == "cloudinit" {
				name = cmp.Or(t.users.defaultName, loginUser)
			}
			if u := t.users.byName[name]; u != nil {
				u.readKeys(item.WithText(key))
				given = true
			}
		}
		if !given {
			v.Warnf("holds no key for a user of this node; put `%s:` before a key, or add its user under users", loginUser)
		}
	})
}
