package config

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"kiln/internal/diag"
	"kiln/internal/yamldoc"
	"kiln/k3s"
	"kiln/overlay/config/network"
	"kiln/overlay/config/value"
)

// readConfig reads one cloud-config document.
func (t *translator) readConfig(v value.Value) {
	keys := t.topKeys()
	if name := foreignFormat(v); name != "" {
		t.holdK3s(t.whole(), "is %s, which kiln does not read; write a cloud-config, with the server to join "+
			"under k3s.server_url and SSH keys under ssh_authorized_keys", name)
		t.readAccess(v)
		return
	}
	t.warnOfCurlyQuotes(v.Node)
	if t.isK3sConfig(v, keys) {
		v.Warnf("holds k3s's own settings and is read as k3s.config; in a cloud-config, indent them under `k3s:` and `config:`")
		t.vital(t.readK3sConfig)(v)
		return
	}
	for _, key := range []string{"merge_how", "merge_type"} {
		t.part.appends = t.part.appends || mentions(v.Get(key).Node, mergeAppends)
	}
	t.commands.k3osOnly = isK3osOnly(v)
	if len(v.Node.Content) > 2*maxTopKeys {
		t.unreadable(diag.Errorf(v.At, "has more than %d keys at its top level, so it is not a cloud-config", maxTopKeys))
		t.readAccess(v)
		return
	}
	v.ReadWithHint(keys, t.hint(keys))
}

const maxTopKeys = 100

var mergeAppends = regexp.MustCompile(`\bappend\b`)

func (t *translator) topKeys() value.Keys {
	keys := value.Keys{
		"hostname":            t.vital(t.readHostname),
		"ssh_authorized_keys": t.users.shared.readKeys,
		"write_files":         t.readFiles,
		"init_cmd":            t.readInitCmd,
		"boot_cmd":            t.readBootCmd,
		"run_cmd":             t.readRunCmd,
		"k3os":                t.section(t.k3osKeys),

		"k3s":       t.vital(t.readK3s),
		"k3s-agent": t.vital(t.readKairosAgent),
		"network":   t.network.Read,
		"mounts":    t.vital(t.readMounts),
		"install":   t.readInstall,
		"upgrade":   t.readUpgrade,

		"fqdn":                      t.vital(t.readFQDN),
		"prefer_fqdn_over_hostname": t.vital(value.Into(&t.names.preferFQDN, value.Value.Bool)),
		"preserve_hostname":         t.vital(value.Into(&t.names.preserve, value.Value.Bool)),
		"user":                      t.readDefaultUser,
		"users":                     t.readUsers,
		"groups":                    t.readGroups,
		"password":                  t.users.shared.readPassword,
		"chpasswd":                  t.readChpasswd,
		"ssh_import_id":             t.users.shared.readImportIDs,
		"ssh_revoked_keys":          t.readRevokedKeys,
		"ssh_pwauth":                t.readPasswordLogin,
		"disable_root":              readDisableRoot,
		"timezone":                  value.Into(&t.plan.Timezone, timezone),
		"ntp":                       t.readNTP,
		"resolv_conf":               t.readResolvConf,
		"ca_certs":                  t.readCACerts,
		"fs_setup":                  into(t, &t.mounts.setups, value.Value.Items),
		"vendor_data":               t.vital(t.readVendorChoice),
		"disk_setup":                t.vital(t.mounts.disks.readTables),
		"device_aliases":            t.vital(t.mounts.disks.readAliases),
	}
	for _, name := range satisfied {
		keys[name] = value.Skip
	}
	for advice, names := range unsupported {
		for _, name := range names {
			keys[name] = func(v value.Value) {
				t.searchKey(v)
				value.Unsupported(advice)(v)
			}
		}
	}
	return keys
}

// satisfied are cloud-init's keys that ask for what a node does anyway, or that only steer other keys.
var satisfied = []string{
	"manage_etc_hosts", "manage_resolv_conf", "create_hostname_file", "growpart", "resize_rootfs",
	"ssh_deletekeys", "ssh_quiet_keygen", "merge_how", "merge_type",
}

// unsupported lists cloud-init's other keys under what to do in their place.
var unsupported = map[string][]string{
	"the root is read-only, so list packages under packages: in kiln.yaml and build again": {"packages", "snap", "drivers"},
	"packages come with the image, so update them by building a new one": {
		"package_update", "package_upgrade", "package_reboot_if_required", "apt_update", "apt_upgrade",
	},
	"a node has no package manager; packages and their mirror belong in kiln.yaml": {
		"apt", "apt_pipelining", "apk_repos", "yum_repos", "zypper", "rh_subscription", "ubuntu_pro", "ubuntu_advantage",
	},
	"the console has the US layout and the C.UTF-8 locale":                         {"keyboard", "locale", "locale_configfile"},
	"a node makes its own host keys at first boot; supply others with write_files": {"ssh_keys", "ssh_genkeytypes"},
	"nodes run without swap":               {"swap"},
	"give each mount its type and options": {"mount_default_fields"},
	"do it with a command under runcmd":    {"power_state", "phone_home", "final_message", "random_seed"},
	"logs go to the journal":               {"output", "rsyslog", "reporting"},
	"SSH is always on, and firmware settings belong in config.txt on the boot partition": {"rpi", "enable_ssh"},
	"it steers cloud-init itself, which does not run here": {
		"cloud_init_modules", "cloud_config_modules", "cloud_final_modules", "system_info", "datasource_list", "updates",
		"no_ssh_fingerprints", "ssh_publish_hostkeys", "disable_ec2_metadata",
	},
	"add the program under packages: in kiln.yaml, and its files under write_files": {
		"ansible", "chef", "puppet", "salt_minion", "wireguard", "lxd", "landscape",
	},
}

func (t *translator) k3osKeys() value.Keys {
	keys := t.joinKeys()
	bootScripts := value.Unsupported("it steered k3OS's boot scripts, and a kiln image boots one way")
	keys["k3s_args"] = t.vital(t.readArgs)
	keys["environment"] = t.vital(t.readEnvironment)
	keys["data_sources"] = t.vital(into(t, &t.host.dataSources, dataSources))
	keys["modules"] = into(t, &t.host.modules, modules)
	keys["sysctls"] = func(v value.Value) { t.readSysctls("", v) }
	keys["dns_nameservers"] = into(t, &t.host.fallbackDNS, fallbackDNS)
	keys["ntp_servers"] = into(t, &t.host.fallbackNTP, network.Hosts)
	keys["wifi"] = into(t, &t.host.wifi, value.Value.Items)
	keys["password"] = t.users.get(loginUser).readPassword
	keys["install"] = t.readK3osInstall
	keys["mode"], keys["fallback_mode"], keys["debug"] = bootScripts, bootScripts, bootScripts
	return keys
}

func (t *translator) k3sKeys() value.Keys {
	keys := t.joinKeys()
	keys["role"] = func(v value.Value) { readSetting(v, &t.part.layer.Role) }
	keys["args"], keys["config"], keys["env"], keys["registries"] = t.readArgs, t.readK3sConfig, t.readK3sEnv, t.registries.read
	return keys
}

// joinKeys are in both the k3os and the k3s section.
func (t *translator) joinKeys() value.Keys {
	return value.Keys{
		"server_url": t.vital(func(v value.Value) { readSetting(v, &t.part.layer.ServerURL) }),
		"token":      t.vital(func(v value.Value) { readSetting(v, &t.part.layer.Token) }),
		"labels":     t.vital(func(v value.Value) { t.part.layer.Labels = append(t.part.layer.Labels, pairs(v)...) }),
		"taints":     t.vital(t.readTaints),
	}
}

func (t *translator) section(table func() value.Keys) func(value.Value) {
	return func(v value.Value) {
		if !v.IsMap() && !v.IsEmpty() || len(v.Node.Content) > 2*maxTopKeys {
			t.plan.K3s.Broken = true
		}
		keys := table()
		v.ReadWithHint(keys, t.hint(keys))
	}
}

// hint says where an unknown key belongs, or how it is spelt.
func (t *translator) hint(here value.Keys) func(value.Value) string {
	var top, k3os, native value.Keys
	return func(v value.Value) string {
		if t.searchKey(v); t.report.Full() {
			return ""
		}
		if top == nil {
			top, k3os, native = t.topKeys(), t.k3osKeys(), t.k3sKeys()
		}
		if stem, glued := value.Stem(v.Key); glued && (native.Find(stem) != "" || yamldoc.Fold(stem) == "k3sargs") {
			t.holdK3s(v.At, "%s needs a colon and a space before its value", stem)
			return ""
		}
		if name := k3os.Find(v.Key); name != "" {
			return "; it belongs under k3os, as k3os." + name
		}
		if name := native.Find(v.Key); name != "" {
			return "; it belongs under k3s, as k3s." + name
		}
		if name := top.Find(v.Key); name != "" {
			return "; " + name + " belongs at the top level, with no indent"
		}
		if k3s.IsFlag(strings.TrimSuffix(v.Key, "+")) {
			return "; it is one of k3s's settings, so put it under k3s.config"
		}
		if near := here.Suggest(v); near != "" {
			return near
		}
		if near := k3os.Suggest(v); near != "" {
			return strings.TrimSuffix(near, "?") + " under k3os?"
		}
		return top.Suggest(v)
	}
}

// mentions reports whether any key or value under n has the form.
func mentions(n *yaml.Node, form *regexp.Regexp) bool {
	return n != nil && (form.MatchString(n.Value) || slices.ContainsFunc(n.Content, func(c *yaml.Node) bool { return mentions(c, form) }))
}

// isK3sConfig recognises k3s's own config.yaml: it has no key of a cloud-config, and at least half are flags.
func (t *translator) isK3sConfig(v value.Value, top value.Keys) bool {
	fields, k3os, flags := yamldoc.Fields(v.Node), t.k3osKeys(), 0
	if len(fields) > 1000 {
		return false
	}
	for _, field := range fields {
		if key := field.Key.Value; k3s.IsFlag(strings.TrimSuffix(key, "+")) {
			flags++
		} else if top.Find(key) != "" || k3os.Find(key) != "" {
			return false
		}
	}
	return flags > 1 && 2*flags >= len(fields)
}

var k3osTopKeys = value.Keys{"k3os": nil, "hostname": nil, "ssh_authorized_keys": nil, "write_files": nil, "init_cmd": nil, "boot_cmd": nil, "run_cmd": nil}

// isK3osOnly reports whether a document has a k3os section and no key that k3OS did not know.
func isK3osOnly(v value.Value) bool {
	return v.Get("k3os").Node != nil && !slices.ContainsFunc(yamldoc.Fields(v.Node), func(f yamldoc.Field) bool {
		return k3osTopKeys.Find(f.Key.Value) == ""
	})
}

func (t *translator) readVendorChoice(v value.Value) {
	v.Read(value.Keys{"enabled": func(v value.Value) { t.refuseVendorData = !v.Bool() }})
}
