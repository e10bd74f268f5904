package config

import (
	"testing"

	"kiln/internal/diag"
)

func TestNoWayToLogIn(t *testing.T) {
	for config, locked := range map[string]bool{
		"hostname: h":                                                true,
		"ssh_authorized_keys: [ssh-rsa AAAA]":                        true,
		"users: [{name: a, passwd: locked}]":                         true,
		"users: [{name: root, ssh_authorized_keys: [" + keyA + "]}]": true,
		"ssh_authorized_keys: ['github:ann']":                        false,
		"k3os: {password: p}":                                        false,
		"k3os: {data_sources: [aws]}":                                false,
		writeFile("/home/rancher/.ssh/authorized_keys", keyA):        false,
	} {
		if found := translate(config).CheckLogin(diag.Pos{File: "a"}); (len(found) > 0) != locked {
			t.Errorf("%s gives %q", config, found)
		}
	}
}
