package config

import (
	"regexp"

	"kiln/overlay/config/mounts"
	"kiln/overlay/config/value"
)

var deviceForm = regexp.MustCompile(`^/dev/[\w/.:+@-]+$`)

func (t *translator) readInstall(v value.Value) { v.Read(t.installKeys(v)) }

func (t *translator) installKeys(v value.Value) value.Keys {
	install := &t.Plan.Install
	install.At = v.At
	return value.Keys{
		"device": value.Into(&install.Device, func(v value.Value) string {
			return v.WithText(mounts.Device(v)).Match(deviceForm, "a disk such as /dev/sda")
		}),
		"wipe":      value.Into(&install.Wipe, value.Value.Bool),
		"power_off": value.Into(&install.PowerOff, value.Value.Bool),
	}
}

func (t *translator) readK3osInstall(v value.Value) {
	if v.IsEmpty() {
		return
	}
	v.Warnf("does nothing on an installed node, and kiln's installer ISO may erase its device without asking; " +
		"write `install: {device: /dev/sda}` at the top level, or use `kiln flash`")
	keys := t.installKeys(v)
	for _, name := range []string{"silent", "force_efi", "efi", "no_format", "debug", "iso_url", "tty"} {
		keys[name] = value.Skip
	}
	keys["config_url"] = value.Unsupported("put that config on the config partition, " +
		"or serve it as user-data and name its folder's URL under k3os.data_sources")
	v.Read(keys)
	if keep := v.Get("no_format"); keep.Bool() {
		keep.Errorf("cannot be honoured, as the installer writes a whole disk; remove it if the disk may be erased")
		t.Plan.Install.Device = ""
	}
}
