package config

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"kiln/overlay/config/plan"
)

func TestSecrets(t *testing.T) {
	const key = "-----BEGIN OPENSSH PRIVATE KEY-----"
	content := base64.StdEncoding.EncodeToString([]byte(key))
	encoded := "write_files:\n- {path: /etc/k, encoding: b64, content: " + content + "}"
	for _, c := range [][2]string{
		{"k3s:\n  role: agent\n  token: abc", "3 a token"},
		{"k3os:\n  k3s_args: [server, -t, abc]", "2 a token"},
		{"k3s: {env: {K3S_TOKEN: abc}}", "1 a token"},
		{"k3s: {config: {datastore-endpoint: 'postgres://u:pw@db/k3s'}}", "1 a password"},
		{"k3os: {environment: {https_proxy: 'http://u:pw@proxy'}}", "1 a password"},
		{"k3os:\n  wifi: [{name: w, passphrase: abcdefgh}]", "2 a password"},
		{"users:\n- name: a\n  passwd: $6$salt$0123456789abcdefghijklmn", "3 a password"},
		{"chpasswd: {list: 'rancher:pw'}", "0 a password"},
		{"k3s: {registries: {configs: {r: {auth: {username: u, password: pw}}}}}", "1 a password"},
		{"mounts: [[//nas/a, /mnt/a, cifs, 'user=u%pw']]", "1 a password"},
		{"ssh_keys:\n  ed25519_private: |\n    " + key, "3 a private key"},
		{encoded, "2 a private key"},
		{written(manifestsDir+"s.yaml", object("v1", "Secret", "s", "stringData: {a: b}")), "2 a password"},

		{"# token: CHANGE-ME\nk3s: {config: {token-file: /etc/token, datastore-endpoint: 'https://etcd:2379'}}", ""},
		{"ssh_pwauth: false\nusers: [{name: a, lock_passwd: true, sudo: 'ALL=(ALL) NOPASSWD:ALL'}]", ""},
		{"runcmd:\n- login --password=$(cat /run/pw) TOKEN=\"$T\"\nk3os: {environment: {REGION: north}}", ""},
		{written(manifestsDir+"p.yaml", "automountServiceAccountToken: false\nsecret:\n  secretName: tls"), ""},
	} {
		var got []string
		for _, s := range Secrets(plan.Source{Name: "c", Data: []byte(c[0])}) {
			got = append(got, fmt.Sprint(s.At.Line, " ", s.Kind))
		}
		if strings.Join(got, ", ") != c[1] {
			t.Errorf("%s\nholds %q, want %q", c[0], got, c[1])
		}
	}
}
