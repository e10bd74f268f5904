package config

import (
	"encoding/pem"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"kiln/internal/manifest"
	"kiln/overlay/config/plan"
)

func TestCloudInit(t *testing.T) {
	checkExamples(t, []example{
		{"a named default user", one("user: ann\npassword: " + hash + "\nssh_authorized_keys: [" + keyA +
			"]\nusers: [default]\nchpasswd: {expire: False}\nmanage_etc_hosts: true\npackage_upgrade: false"), `
			key rancher a
			user ann [] [ALL=(ALL) NOPASSWD:ALL]
			password ann ` + hash + ` hashed=true
			key ann a`},
		{"users", one(`users:
- {name: ann, sudo: "ALL=(ALL) ALL", groups: "users, adm", shell: /bin/sh, ssh-authorized-keys: [` + keyA +
			`], ssh_import_id: [gh:ann]}
- {name: bo, passwd: x}
- {name: cy, plain_text_passwd: $x, lock_passwd: false}
groups: [{ops: [bo]}]
chpasswd: {list: "ann:p:w\nanne:x\n"}
ssh_pwauth: yes`), `
			user ann [users adm] [ALL=(ALL) ALL] /bin/sh
			password ann p:w hashed=false
			key ann a
			key ann https://github.com/ann.keys
			user bo [ops] []
			user cy [] []
			password cy $x hashed=false
			/etc/ssh/sshd_config.d/10-kiln.conf 644 PasswordAuthentication yes
			warning a:3: …lock_passwd: false…
			warning a:6: …did you mean "ann"?`},
		{"a user as a map", one("user: {name: pi, sudo: null}\nchpasswd: {users: [{name: pi, password: pw, type: text}]}"),
			"user pi [] [ALL=(ALL) ALL]\npassword pi pw hashed=false"},
		{"users that would break their files",
			one("users:\n- {name: 'a:b'}\n- {name: c, gecos: \"x\\ny\", sudo: true}\npassword: \"a\\nroot:b\""),
			"user c [] []\nerror a:2: …\nerror a:3: …\nerror a:3: …\nerror a:4: …"},
		{"commands", one("k3s: {}\nruncmd:\n- cd /x\n- [echo, \"it's\", $a]\nbootcmd: [b]"), `
			boot once=false #!/bin/sh|b|
			run once=true #!/bin/sh|cd /x|'echo' 'it'\''s' '$a'|`},
		{"a command that YAML misreads", one("runcmd:\n- echo a: b\n- rm x"), "error a:2: …put it in quotes"},
		{"host", one("fqdn: h.example\ntimezone: Etc/GMT+1\nntp: {enabled: true, pools: [a], servers: [b]}\n" +
			"resolv_conf: {nameservers: [192.0.2.1]}\npackages: [git]"), `
			hostname h h.example
			timezone Etc/GMT+1
			/etc/systemd/resolved.conf.d/50-kiln.conf 644 [Resolve]|DNS=192.0.2.1
			/etc/systemd/timesyncd.conf.d/50-kiln.conf 644 [Time]|NTP=a b
			warning a:5: packages …kiln.yaml…`},
		{"meta-data",
			one(`@meta-data {"instance-id": 007, "local-hostname": "m.cloud", "public-keys": {"0": {"openssh-key": "` + keyA +
				`"}}, "region": "x", "runcmd": ["x"]}`), `
			hostname m m.cloud
			instance 007
			key rancher a
			warning a:1: runcmd is ignored in meta-data…`},
		{"a config's name beats the cloud's", []string{"@meta-data local-hostname: m.cloud", "hostname: h"}, "hostname h"},
		{"vendor data refused", []string{"@vendor-data timezone: UTC", "vendor_data: {enabled: false}"}, ""},
		{"mounts", one(`mounts:
- {device: /dev/sdb, path: /mnt/my data, format: true}
- [LABEL=x, /srv/x, auto, defaults, nofail, "0", "2"]
- "nas:/a%b /mnt/n nfs ro 0 0"
- [vdc, /mnt/c]
- [swap, null]
fs_setup: [{device: /dev/vdc, filesystem: xfs}]`), `
			/etc/systemd/system/mnt-c.mount 644 …Type=xfs|What=/dev/vdc|Where=/mnt/c
			/etc/systemd/system/mnt-my\x20data.mount 644 …Type=ext4|What=/dev/sdb|Where=/mnt/my data
			/etc/systemd/system/mnt-n.mount 644 …Options=ro|Type=nfs|What=nas:/a%%b|Where=/mnt/n
			/etc/systemd/system/srv-x.mount 644 …Options=defaults|What=/dev/disk/by-label/x|Where=/srv/x
			mount /dev/vdc mnt-c.mount format=true
			mount /dev/sdb mnt-my\x20data.mount format=true
			mount nas:/a%b mnt-n.mount format=false
			mount /dev/disk/by-label/x srv-x.mount format=false`},
		{"a faulty mount holds k3s back", one("mounts: [{device: /dev/sdb, path: /var}]"),
			"k3s waits\nerror a:1: …would hide /var…"},
	})
}

const multipartConfig = `Content-Type: multipart/mixed; boundary="X"
MIME-Version: 1.0

--X
Content-Type: text/cloud-config
Content-Transfer-Encoding: base64

cnVuY21kOiBbYV0=
--X
Content-Type: text/cloud-config
Merge-Type: list(append)+dict()

runcmd: [b]
hostnme: x
--X
Content-Type: text/x-shellscript-per-boot

echo c
--X
Content-Type: text/part-handler

--X--
`

func TestUserDataForms(t *testing.T) {
	const parts = "run once=false #!/bin/sh|echo c\nrun once=true #!/bin/sh|a|b|\nwarning a#2:2: …\n" +
		"warning a#4: …part-handler…"
	checkExamples(t, []example{
		{"gzip", one(gzipped("hostname: h")), "hostname h"},
		{"gzip cut short", one(gzipped("hostname: h")[:20]), "k3s waits\nerror a: is not whole gzip…"},
		{"a script from Windows", one("\ufeff#!/bin/bash\r\necho a\r\n"), "run once=true #!/bin/bash|echo a|"},
		{"MIME", one(multipartConfig), parts},
		{"MIME with CRLF in gzip", one(gzipped(strings.ReplaceAll(multipartConfig, "\n", "\r\n"))), parts},
		{"MIME cut short", one("Content-Type: multipart/mixed; boundary=X\n\n--X\n\nhostname: h"),
			"k3s waits\nerror a: is not a whole MIME…\nerror a#1: …"},
		{"Jinja unused", one("## template: jinja\n#cloud-config\nhostname: h"), "hostname h"},
		{"plain text", one("hostname:h"), "k3s waits\nerror a:1: is not a cloud-config…"},
	})
}

func TestCACertificates(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	certificate := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	p := translate("ca-certs: {trusted: [" + strconv.Quote(certificate+certificate) + ", junk]}")
	if f := fileOf(t, p, "/etc/ssl/certs/ca-certificates.crt"); !f.Append || string(f.Content) != certificate {
		t.Errorf("the bundle gets %+v", f)
	}
	if len(p.Diagnostics) != 1 {
		t.Errorf("junk gave %v", p.Diagnostics)
	}
}

func TestMissingPackages(t *testing.T) {
	image := &manifest.Manifest{Packages: []manifest.Package{{Name: "e2fsprogs"}}}
	config := "k3os: {wifi: {name: w}}\nmounts: [[n:/, /mnt/n, nfs], {device: sdb, path: /mnt/b, format: true}]"
	got := Translate([]plan.Source{{Name: "a", Data: []byte(config)}}, image).Diagnostics
	if len(got) != 2 || !strings.Contains(got[0].Message, "wpasupplicant") ||
		!strings.Contains(got[1].Message, "nfs-common") {
		t.Errorf("got %v", got)
	}
}

func TestKindOf(t *testing.T) {
	for _, c := range []struct {
		name, data string
		want       plan.Kind
	}{
		{"seed/meta-data", "", plan.MetaData},
		{"vm1_vendor_data.yml", "#!/bin/sh", plan.VendorData},
		{"network-config", "network: {version: 2}", plan.NetworkConfig},
		{"x.yaml", "instance-id: a", plan.MetaData},
		{"x.yaml", "version: 1\nconfig: []", plan.NetworkConfig},
		{"x.yaml", "network: {version: 2}", plan.Config},
		{"with-metadata.yaml", "k3os: {}", plan.Config},
		{"/proc/cmdline", "ro quiet", plan.Cmdline},
	} {
		if got := kindOf(c.name, []byte(c.data)); got != c.want {
			t.Errorf("%s holding %q is %s, want %s", c.name, c.data, got, c.want)
		}
	}
}
