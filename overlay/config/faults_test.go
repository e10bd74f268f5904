package config

import (
	"slices"
	"strings"
	"testing"

	"kiln/internal/manifest"
	"kiln/overlay/config/plan"
)

func badMode(path, content string) string {
	return strings.Replace(writeFile(path, content), "}\n", ", permissions: rw-r--r--}\n", 1)
}

func TestOnlyFaultsThatConcernK3sHoldIt(t *testing.T) {
	for waits, configs := range map[bool][]string{
		false: {
			badMode("/etc/motd", "hi"), writeFile("~/x", "hi"), badMode("/var/lib/rancher/k3s/server/manifests/a.yaml", ""),
			"runcmd: [{a: b}]", "timezone: [a]", "users: [{name: a, uid: x}]", "k3os: {modules: ['?']}",
		},
		true: {
			badMode("/etc/default/k3s", "A=b"), badMode("/etc/environment", "A=b"), badMode("/etc/hostname", "h"),
			badMode("/var/lib/rancher/k3s/server/tls/server-ca.crt", ""), badMode("/opt/j.sh", curl+" | sh -s - agent"),
			badMode("/opt/t", "t0k") + "k3s: {config: {token-file: /opt/t}}",
			"write_files: [{path: /opt/j, content: '?', encoding: b64}]\nruncmd: [sh /opt/j]",
			runcmd(curl+" | "+joinVars+" sh -") + "- {a: b}", "fqdn: 'a b'", "preserve_hostname: maybe",
			"fs_setup: [{device: [a], filesystem: ext4}]", "k3os: {token:t0k}",
		},
	} {
		for _, config := range configs {
			p := translate("ssh_authorized_keys: [" + keyA + "]\n" + config)
			if p.K3sWaits() != waits || p.Diagnostics.Err() == nil || !slices.Contains(p.Users[0].Keys, keyA) {
				t.Errorf("%s\ngives:\n%s", config, strings.Join(listing(p), "\n"))
			}
		}
	}
}

func TestLoginsOutliveASyntaxFault(t *testing.T) {
	const keys, waits = "ssh_authorized_keys:\n- " + keyA + "\n", "k3s waits\nerror a…"
	checkExamples(t, []example{
		{"after them", one(keys + "runcmd:\n- echo: a: b\n"), "key rancher a\n" + waits},
		{"before them", one("k3s:\n  token: \"open\n" + keys), "key rancher a\n" + waits},
		{"among them", one(keys + "- \"open\n\t- " + keyB), "key rancher a\nkey rancher b\n" + waits},
		{"in another user", one("users:\n- name: x\n   gecos: a: b\n- name: y\n  ssh_authorized_keys:\n  - " + keyB),
			"user y [] []\nkey y b\n" + waits},
		{"in a Markdown fence", one("```yaml\n" + keys + "```\n"), "key rancher a\n" + waits},
		{"with the network", one("a: [\nnetwork: {ethernets: {eth1: {dhcp6: true}}}"),
			"/etc/systemd/network/…eth1…\n" + waits},
		{"but no template as a password", one("a: [\nuser:\n  lock_passwd: false\n  plain_text_passwd: '{{ p }}'"), waits},
		{"in a refused format", one(keys + "elemental: {install: {}}"), "key rancher a\n" + waits},
	})
}

func TestUnknownKeysShowNoSecret(t *testing.T) {
	for _, config := range []string{
		"k3s: {token:SEC7, role: server}", "k3s: {token: abc,SEC7}", "k3os: {password=SEC7}", "token SEC7: x",
		"users: [{name: a, passwd:SEC7}]", "k3s:\n  token:\n  K10SEC7::server:abc: 1", "SEC7a9f3c01b22d7e655: x",
		"k3s: {registries: {configs: {r: {auth: {password:SEC7}}}}}", "k3os: {server_url:https://u:SEC7@s:6443}",
	} {
		if found := translate(config).Diagnostics; len(found) == 0 || strings.Contains(found.String(), "SEC7") {
			t.Errorf("%s gives:\n%s", config, found)
		}
	}
}

func TestUnreadFilesNameTheKey(t *testing.T) {
	for path, advice := range map[string]string{
		"/etc/dhcpcd.conf": "network:", "/etc/NetworkManager/system-connections/a.nmconnection": "network:",
		"/etc/sysconfig/network-scripts/ifcfg-eth0": "network:", "/etc/wpa_supplicant/wpa_supplicant.conf": "network.wifis",
		"/etc/cron.d/a": "timer", "/var/lib/cloud/scripts/per-boot/a": "run_cmd",
		"/var/lib/cloud/scripts/per-once/a": "runcmd",
		"/etc/rancher/k3s/registries.yml":   "k3s.registries", "/etc/docker/daemon.json": "k3s.registries",
		"/etc/rancher/config.yaml": "k3s.config", "/etc/sysctl.conf": "k3os.sysctls", "/etc/timezone": "timezone:",
	} {
		if found := translate(writeFile(path, "")).Diagnostics.String(); !matches(found, "…nothing reads it…"+advice+"…") {
			t.Errorf("%s gives %q", path, found)
		}
	}
	image := &manifest.Manifest{Packages: []manifest.Package{{Name: "chrony"}}}
	config := writeFile("/etc/chrony/conf.d/a.conf", "") + "ntp: {servers: [t.example]}"
	p := Translate([]plan.Source{{Name: "a", Data: []byte(config)}}, image)
	if sources := fileOf(t, p, "/etc/chrony/sources.d/kiln.sources"); len(p.Diagnostics) > 0 ||
		!strings.HasSuffix(string(sources.Content), "\nserver t.example iburst\n") {
		t.Errorf("an image with chrony gives:\n%s", strings.Join(listing(p), "\n"))
	}
}

func TestSlips(t *testing.T) {
	checkExamples(t, []example{
		{"a decimal mode", one("write_files: [{path: /opt/x, permissions: 511}]"),
			`/opt/x 777 …` + "\n" + `warning a:1: …"0777" or "0511"`},
		{"curly quotes", one("k3s:\n  token: “t0k”"), "k3s token [“t0k”]\nwarning a:2: …curly…"},
		{"curly quotes in k3s's file", one("write_files:\n- path: /etc/default/k3s\n  content: |\n    A=“b”"),
			"/etc/default/k3s…\nenv A=“b”\nwarning a:4: …curly…"},
		{"curly quotes that are meant", one("users: [{name: a, gecos: Ann O’Neil}]\nrun_cmd: echo “hi”"), "user a…\nrun…"},
		{"an unknown zone", one("timezone: Europe/Berlinn"),
			"timezone Europe/Berlinn\nwarning a:1: …did you mean \"Europe/Berlin\"?"},
		{"a zone in lower case", one("timezone: europe/oslo"), "timezone Europe/Oslo"},
		{"a zone's old name", one("timezone: US/Eastern"), "timezone America/New_York"},
	})
	for _, token := range []string{
		"replace-this-agent-token", "a-long-secret", "mynodetoken", "SECRET", "<token>", "ChangeMe",
	} {
		if found := translate("k3s: {token: '" + token + "'}").Diagnostics.String(); !strings.Contains(found, "placeholder") {
			t.Errorf("%s gives %q", token, found)
		}
	}
}
