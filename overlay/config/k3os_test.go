package config

import (
	"encoding/base64"
	"testing"
)

func b64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func TestK3os(t *testing.T) {
	checkExamples(t, []example{
		{"nothing", []string{"", "#cloud-config\n", "---\n", "hostname:\nk3os:\n  labels:\n  token: ''\nwrite_files: []\n"},
			""},
		{"every key", one(`
hostname: n1.lab.example
ssh_authorized_keys: [` + keyA + `, "github:ann", "gitlab:bo", "gh:cy", "https://keys.example/k"]
init_cmd: [echo i]
run_cmd: [echo r]
boot_cmd: echo b
k3os:
  data_sources: [AWS, cdrom]
  modules: [kvm, bonding mode=4]
  sysctls: {kernel.printk: 4 4 1 7, vm: {swappiness: 010}}
  dns_nameservers: [192.0.2.1]
  ntp_servers: [ntp.example]
  wifi: [{name: home, pass: 00001111}]
  password: 012345
  server_url: https://s.example:6443
  token: 1e3
  labels: {a: true}
  taints: ["k=v:NoSchedule"]
  environment: {A: b}
`), `
			hostname n1.lab.example
			sources [aws cdrom]
			password rancher 012345 hashed=false
			key rancher a
			key rancher https://github.com/ann.keys
			key rancher https://gitlab.com/bo.keys
			key rancher https://github.com/cy.keys
			key rancher https://keys.example/k
			/etc/environment 600 A='b'
			/etc/modprobe.d/zz-kiln.conf 644 options bonding mode=4 max_bonds=1
			/etc/modules-load.d/kiln.conf 644 kvm|bonding
			/etc/sysctl.d/90-kiln.conf 644 kernel.printk = 4 4 1 7|vm.swappiness = 010
			/etc/systemd/network/10-kiln-wlan0.network 644 [Match]|Name=wlan0|[Network]|DHCP=ipv4|…
			/etc/systemd/resolved.conf.d/50-kiln.conf 644 [Resolve]|FallbackDNS=192.0.2.1
			/etc/systemd/timesyncd.conf.d/50-kiln.conf 644 [Time]|FallbackNTP=ntp.example
			/etc/wpa_supplicant/wpa_supplicant-wlan0.conf 600 …ssid="home"…psk="00001111"|}
			units [wpa_supplicant@wlan0.service]
			init once=false /bin/sh -c echo i
			boot once=false /bin/sh -c echo b
			run once=false /bin/sh -c echo r
			k3s agent
			k3s node-label [a=true]
			k3s node-taint [k=v:NoSchedule]
			k3s server [https://s.example:6443]
			k3s token [1e3]
			env A=b`},
		{"spellings", one("HostName: h\nsshAuthorizedKey: " + keyA +
			"\nrunCmd: x\nK3OS: {k3sArgs: [--debug], datasource: cdrom, label: {a: b}, password: '" + hash + "'}"), `
			hostname h
			sources [cdrom]
			password rancher ` + hash + ` hashed=true
			key rancher a
			run once=false /bin/sh -c x
			k3s debug [true]
			k3s node-label [a=b]`},
		{"runcmd among k3OS's keys alone", one("k3os: {}\nruncmd: [x]"), `
			run once=false /bin/sh -c x
			warning a:2: runcmd runs at every boot…`},
		{"unknown and misplaced keys",
			one("ntp_servers: [x]\nwrite_files: [{path: /etc/x, enconding: ''}]\nk3os:\n  k3Args: [server]\n  hostname: h\n" +
				"  tls-san: x"), `
			/etc/x 644 …
			warning a:1: …"ntp_servers"…belongs under k3os…
			warning a:2: …did you mean "encoding"?
			warning a:4: …did you mean "k3s_args"?
			warning a:5: …belongs at the top level…
			warning a:6: …put it under k3s.config`},
		{"a misspelt server_url", one("k3os:\n  server_ulr: https://s.example"),
			"k3s waits\nwarning a:2: …\nerror a:2: …would start one of its own…"},
		{"a misspelt section", one("k30s: {k3s_args: [agent]}"),
			"k3s waits\nwarning a:1: …\nerror a:1: …would start one of its own…"},
		{"a broken section leaves the keys", one("ssh_authorized_keys: [" + keyA + "]\nk3os: {token: [a, b]}"),
			"key rancher a\nk3s waits\nerror a:2: k3os.token must be one value…"},
		{"another fault leaves k3s", one("k3os:\n  ntp_servers:\n  - a  sysctls:\n    b: c"), "error a:3: …lost line break…"},
		{"curly quotes", one("k3os:\n  k3s_args:\n  - \"--debug”\n"), "k3s waits\nerror a:3: …curly…"},
		{"no-break spaces", one("k3os:\n\u00a0\u00a0server_url: https://s"), "k3s waits\nerror a:2: …no-break spaces…"},
		{"a Markdown fence", one("```yaml\nhostname: h\n```"), "k3s waits\nerror a:1: …Markdown…"},
		{"a wrong indent", one("a: b\nk3os:\n  token: x\n  modules:\n  - a\n labels: x\nc: d\n"),
			"k3s waits\nerror a:6: is not valid YAML…"},
		{"text that YAML takes for a tag", one("k3os:\n  token: !secret\n  password: &secret"),
			"k3s waits\nerror a:2: …in quotes\nerror a:3: …in quotes"},
		{"bad keys", one("ssh_authorized_keys:\n- ssh-rsa AAAA\n- github: ann\n- '-----BEGIN OPENSSH PRIVATE KEY-----'"), `
			key rancher https://github.com/ann.keys
			warning a:2: …not a whole public key…
			error a:4: …is a private key…`},
		{"host names", []string{"hostname: my_node", "hostname: ${name}"},
			"hostname my-node\nk3s waits\nwarning a:1: …underscore…\nerror b:1: …"},
		{"install", []string{"k3os: {install: {device: /dev/sda, silent: true}}", "install: {power_off: yes, wipe: true}"},
			"install /dev/sda off=true wipe=true\nwarning a:1: …kiln flash…"},
		{"install that must not erase", one("k3os: {install: {device: sda, no_format: true}}"),
			"warning a:1: …\nerror a:1: …no_format cannot be honoured…"},
		{"OpenRC",
			one("boot_cmd: [rc-update add iscsid]\nwrite_files:\n- path: /opt/x\n  permissions: 755\n  content: |\n" +
				"    # connmanctl\n    connmanctl config"), `
			/opt/x 755 …
			boot once=false …
			warning a:1: …open-iscsi…
			warning a:7: the script /opt/x uses a network manager…`},
		{"a proxy",
			one("k3os: {environment: {https_proxy: 'http://u:p@p.example', K3S_TOKEN: t, K3S_URL: 'https://s.example:6443'}}"), `
			/etc/environment 600 NO_PROXY='localhost,…,s.example'|https_proxy='http://u:p@p.example'|` +
				`no_proxy='localhost,…,s.example'
			k3s agent
			k3s server [https://s.example:6443]
			k3s token [t]
			env NO_PROXY=localhost,…,s.example
			env https_proxy=http://u:p@p.example
			env no_proxy=localhost,…`},
		{"the user's own NO_PROXY", one("k3s: {env: {HTTP_PROXY: p, no_proxy: x}}"), "env HTTP_PROXY=p\nenv no_proxy=x"},
	})
}

func TestWriteFiles(t *testing.T) {
	checkExamples(t, []example{
		{"encodings and modes", one(`write_files:
- {path: etc/a, content: a, permissions: 0600}
- {path: /etc/b, content: ` + b64("b") + `, encoding: B64, permissions: 493}
- {path: /etc/c, content: ` + b64(gzipped("c")) + `, encoding: gz+base64, permissions: ""}
- {path: /etc/d, content: !!binary ` + b64(gzipped("\xff")) + `, encoding: gzip, permissions: 0o640}`),
			"/etc/a 600 a\n/etc/b 755 b\n/etc/c 644 c\n/etc/d 640 \xff"},
		{"faults", one(`write_files:
- {path: /etc/../a}
- {path: /etc/b, content: "?", encoding: b64}
- {path: /etc/c, permissions: rwx}
- {content: x}
- {path: /usr/bin/d, content: d}
- {path: /etc/e}
- {path: /etc/e/f, content: f}`), `
			/etc/e/f 644 f
			/usr/bin/d 644 d
			k3s waits
			error a:2: …holds ".."…
			error a:3: …not base64…
			error a:4: …octal…
			error a:5: …needs a path…
			warning a:6: …read-only root…
			error a:7: /etc/e must be a folder…`},
		{"k3s's own files",
			one("write_files:\n- path: /etc/rancher/k3s/config.yaml\n  permissions: '0644'\n  content: |\n    token: t\n" +
				"    nonsense: 1\n"), `
			/etc/rancher/k3s/config.yaml 600 …
			k3s token [t]
			warning a:2: …mode 0600…
			warning a:6: …nonsense…`},
		{"registries that k3s would die on",
			one("write_files:\n- path: /etc/rancher/k3s/registries.yaml\n  content: |\n    mirrors:\n      - x\n"), `
			/etc/rancher/k3s/registries.yaml 600 …
			k3s waits
			error a:4: mirrors must be …`},
		{"a packaged manifest's name", one("write_files: [{path: /var/lib/rancher/k3s/server/manifests/coredns.yaml}]"),
			"/var/…\nwarning a:1: …packaged…"},
		{"sshd_config",
			one(`write_files: [{path: /etc/ssh/sshd_config, content: "Port 2222\nAuthorizedKeysFile x\nSubsystem sftp /y\n"}]`),
			`
			/etc/ssh/sshd_config.d/20-write-files.conf 644 Port 2222|` +
				`AuthorizedKeysFile /etc/ssh/authorized_keys.d/%u x|#Subsystem sftp /y
			warning a:1: …is written as…`},
		{"environment", one(`write_files: [{path: /etc/environment, content: "export A=\"b c\"\n"}]`),
			"/etc/environment 600 A='b c'\nenv A=b c"},
		{"local.d", one("write_files: [{path: /etc/local.d/a.start, permissions: '0755'}]"),
			"/etc/local.d/a.start…\n/etc/systemd/system/kiln-local.service…\nunits [kiln-local.service]"},
	})
}

func TestMerging(t *testing.T) {
	checkExamples(t, []example{
		{"maps by key, keys added, files by path, lists whole", []string{
			"hostname: a\nssh_authorized_keys: [" + keyA + "]\nwrite_files: [{path: /etc/a, content: a}, {path: /etc/b, " +
				"content: a}]\nk3os: {labels: {x: a, z: a}, sysctl: {p: a, q: a}, modules: [a]}",
			"hostname: b\nssh_authorized_keys: [" + keyB + ", " + keyA +
				"]\nwrite_files: [{path: /etc/a, content: b}, {path: /etc/b, content: b, append: true}]\n" +
				"k3os: {labels: {z: b}, sysctl: {q: b}, modules: [b]}",
			"hostname:\nk3os:",
		}, `
			hostname b
			key rancher a
			key rancher b
			/etc/a 644 b
			/etc/b 644 ab
			/etc/modules-load.d/kiln.conf 644 b
			/etc/sysctl.d/90-kiln.conf 644 p = a|q = b
			k3s node-label [x=a z=b]`},
		{"commands are replaced aloud", []string{"run_cmd: [a]", "run_cmd: [b]"},
			"run once=false /bin/sh -c b\nwarning b:1: run_cmd replaces the commands at a:1…"},
		{"or added", []string{"run_cmd: [a]", "run_cmd: [b]\nmerge_how: [{name: list, settings: [append]}]"},
			"run…-c a\nrun…-c b"},
		{"or cleared", []string{"run_cmd: [a]", "run_cmd: []"}, ""},
		{"a key twice, and two documents", one("k3os: {token: a}\nk3os: {labels: {a: b}}\n---\nhostname: h"),
			"hostname h\nk3s node-label [a=b]\nk3s token [a]\nwarning a:2: k3os is also on line 1…"},
		{"anchors", one("x-base: &b {token: t}\nk3os: {<<: *b}"), "k3s token [t]"},
		{"the later password", []string{"chpasswd: {list: 'rancher:old'}", "k3os: {password: new}"},
			"password rancher new hashed=false"},
		{"registries", []string{
			"k3s: {registries: {mirrors: {docker.io: {endpoint: 'https://m.example'}, '*': }, " +
				"configs: {r: {auth: {username: u}}}}}",
			"k3s: {registries: {configs: {r: {auth: {password: 012}}}}}",
		}, `/etc/rancher/k3s/registries.yaml 600 mirrors:| …"*": {}|…- "https://m.example"|configs:|…username: "u"|` +
			`…password: "012"`},
		{"k3s's own config.yaml", one("cluster-init: true\ntoken: t"),
			"k3s cluster-init [true]\nk3s token [t]\nwarning a:1: …read as k3s.config…"},
	})
}

func TestCmdline(t *testing.T) {
	checkExamples(t, []example{
		{"others' words", one("@cmdline ro quiet console=ttyS0 systemd.unit=x roothash=ab install password=x \n"), ""},
		{"k3OS's words",
			one(`@cmdline hostname=h run_cmd="echo a b" "run_cmd=echo c" k3os.k3s_args=server k3os.k3s_args=--debug ` +
				`k3os.token=a=b ` +
				`k3os.labels.x.io/y=z k3os.sysctl[kernel.printk]="4 4" k3os.install.power_off k3os.install.device=/dev/vda ` +
				`k3os.tokn=1`), `
			hostname h
			install /dev/vda off=true wipe=false
			/etc/sysctl.d/90-kiln.conf 644 kernel.printk = 4 4
			run once=false /bin/sh -c echo a b
			run once=false /bin/sh -c echo c
			k3s debug [true]
			k3s node-label [x.io/y=z]
			k3s token [a=b]
			warning a:1: k3os.install …
			warning a:1: …did you mean "token"?`},
		{"network-config", one("@cmdline network-config=" + b64("ethernets: {eth1: {dhcp6: true}}")),
			"/etc/systemd/network/10-kiln-eth1.network 644 …DHCP=ipv6"},
	})
}
