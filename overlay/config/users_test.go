package config

import (
	"slices"
	"strings"
	"testing"

	"kiln/internal/manifest"
	"kiln/k3s"
	"kiln/overlay/config/plan"
)

func TestRevokedKeys(t *testing.T) {
	baked := "ssh_authorized_keys: [" + keyA + ", " + keyB + ", github:gone]\n"
	both := "key rancher a\nkey rancher b\n"
	checkExamples(t, []example{
		{"by its line, whatever the comment", []string{
			baked + "users: [{name: ann, ssh_authorized_keys: ['no-pty " + keyA + "']}]",
			"ssh_revoked_keys: [" + keyA + "2, gh:gone]"}, "key rancher b\nuser ann [] []"},
		{"by its fingerprint", []string{baked, "ssh_revoked_keys: ['256 " + plan.KeyID(keyB) + " b (ED25519)']"},
			"key rancher a\nkey rancher https://github.com/gone.keys"},
		{"by its URL", []string{baked, "ssh_revoked_keys: https://github.com/gone.keys"}, both},
		{"and listed again", []string{"ssh_revoked_keys: [github:gone]", baked}, both + "warning b:1: …revoked at a:1…"},
		{"by half a key", []string{baked, "ssh_revoked_keys: [ssh-ed25519 AAAA, github:gone]"},
			both + "warning b:1: …not a whole…"},
	})
}

func TestAnEmptyVariableImportsNobody(t *testing.T) {
	for _, config := range []string{
		"ssh_import_id: None", "ssh_import_id: [gh:None]", "ssh_import_id: false", "ssh_authorized_keys: ['github: null']",
		"users: [{name: ann, ssh_import_id: none}]",
	} {
		p := translate(config)
		for _, u := range p.Users {
			if len(u.KeyURLs) > 0 {
				t.Errorf("%s gives %s the keys at %s", config, u.Name, u.KeyURLs)
			}
		}
		if got := p.Diagnostics.String(); !strings.Contains(got, "empty variable") {
			t.Errorf("%s: the warnings are %q", config, got)
		}
	}
}

func TestUIDsAndShellsThatCannotBeGiven(t *testing.T) {
	image := &manifest.Manifest{Packages: []manifest.Package{{Name: "bash"}, {Name: "fish"}}}
	for users, want := range map[string]string{
		"{name: ops, uid: 1000, shell: /usr/bin/fish}":       "",
		"{name: ops, shell: /bin/zsh}":                       "the shell of user ops needs zsh",
		"{name: ops, shell: /bin/ash}":                       "user ops gets /bin/bash",
		"{name: ops, uid: 1200}, {name: ann, uid: 1200}":     "user ann gets another id, as ops has uid 1200",
		"{name: ops, uid: 1000}, {name: rancher, uid: 1000}": "user ops gets another id",
	} {
		got := Translate([]plan.Source{{Name: "a", Data: []byte("users: [" + users + "]")}}, image).Diagnostics.String()
		if !strings.Contains(got, want) || want == "" && strings.Contains(got, "user ops") {
			t.Errorf("%s: the warnings are %q, want %q", users, got, want)
		}
	}
}

func TestAnAppendAsksForAModeOnlyIfOneIsGiven(t *testing.T) {
	p := translate(`write_files: [{path: /opt/a, append: true}, {path: /opt/b, append: true, permissions: "0644"}]`)
	if !fileOf(t, p, "/opt/a").DefaultMode || fileOf(t, p, "/opt/b").DefaultMode {
		t.Errorf("the files are %+v", p.Files)
	}
}

func TestACommandsEditOfK3sConfigReachesK3s(t *testing.T) {
	edit := func(content []byte) []byte { return slices.Concat(content, []byte("node-ip: 10.0.0.2\n")) }
	onDisk := k3s.File{Path: k3s.K3s.ConfigDir + "/config.yaml", Data: edit([]byte("node-name: old\n")), Edit: edit}
	for config, want := range map[string]string{
		`write_files: [{path: /etc/rancher/k3s/config.yaml, content: "node-name: new\n"}]`: "new 10.0.0.2",
		"hostname: dropped": " ",
	} {
		p := Translate([]plan.Source{{Name: "a", Data: []byte(config)}}, nil, onDisk)
		if got := p.K3s.Value("node-name") + " " + p.K3s.Value("node-ip"); got != want {
			t.Errorf("%s: got %q, want %q", config, got, want)
		}
	}
}
