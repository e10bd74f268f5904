package file

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"sigs.k8s.io/yaml"
)

const (
	owner = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIHh4eHh4eHh4eHh4eHh4eHh4eHh4eHh4eHh4eHh4eHh4"
	home  = `name: home
vip: 192.168.1.10
config: [common.yaml]
network: {gateway: 192.168.1.1, nameservers: [192.168.1.1]}
nodes:
  - {name: s1, role: server, address: 192.168.1.11/24, mac: "52:54:00:00:00:1a"}
  - name: s2
    role: server
    address: 192.168.1.12/24
    host: s2.example.com
    install: /dev/sda
  - {name: s3, role: server, host: 192.168.1.13}
  - {name: a1, role: agent, config: [gpu.yaml]}
`
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// enter moves to a folder with a cluster file, its configs, and more files as pairs of a name and a text.
func enter(t *testing.T, cluster string, more ...string) {
	t.Helper()
	t.Chdir(t.TempDir())
	write(t, append([]string{
		Default, cluster,
		"common.yaml", "ssh_authorized_keys: [github:example]\nk3s:\n  config:\n    kubelet-arg: [max-pods=200]\n",
		"gpu.yaml", "k3s: {labels: {gpu: a}}",
	}, more...)...)
}

func write(t *testing.T, files ...string) {
	t.Helper()
	for i := 0; i < len(files); i += 2 {
		if err := os.WriteFile(files[i], []byte(files[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestFaultsNameTheirLines(t *testing.T) {
	for _, c := range [][3]string{
		{"name: s3", "name: S1", "cluster.yaml:12: the name s1 is already used at cluster.yaml:6"},
		{"1.12/24", "1.11/25", "cluster.yaml:9: the address 192.168.1.11 is already used at cluster.yaml:6"},
		{"1.13}", "1.12}", "cluster.yaml:12: the address 192.168.1.12 is already used at cluster.yaml:9"},
		{"1.12/24", "1.10/24", "cluster.yaml:9: the address 192.168.1.10 is already used at cluster.yaml:2"},
		{"1.12/24", "1.1/24", "cluster.yaml:9: the address 192.168.1.1 is already used at cluster.yaml:4"},
		{"install: /dev/sda", "mac: 52-54-00-00-00-1A", ":11: the MAC address 52:54:00:00:00:1a is already used at"},
		{"install: /dev/sda", "mac: 52:54:00", `:11: nodes[1].mac: "52:54:00" is not`},
		{"install: /dev/sda", "install: {wipe: true}", ":11: install needs a device"},
		{"install: /dev/sda", "adress: x", `:11: unknown key "adress" in nodes[1]; did you mean "address"?`},
		{"1.12/24", "1.12", ":9: nodes[1].address: \"192.168.1.12\" is not an address with its prefix length"},
		{"1.12/24", "1.0/24", ":9: no machine can have"},
		{"1.12/24", "1.255/24", ":9: no machine can have"},
		{"1.12/24", "2.12/24", ":9: 192.168.2.12/24 cannot reach the gateway 192.168.1.1 of cluster.yaml:4"},
		{"192.168.1.12/24", "[192.168.1.12/24]", ":9: nodes[1].address must be a single value"},
		{"vip: 192.168.1.10", "vip: 192.168.2.10", ":6: s1 could not hold the vip"},
		{"vip: 192.168.1.10", "vip: 192.168.1.10/24", ":2: vip: "},
		{"vip: 192.168.1.10", "owners: [github:me]", ":2: an owner is one public key"},
		{"vip: 192.168.1.10", "owners: [AGE-SECRET-KEY-1HUNTER2]", ":2: an owner is one public key"},
		{"vip: 192.168.1.10", "format: 2\nnew: x", ":2: the cluster file has format 2"},
		{"host: s2.example.com", "host: root@s2", ":10: \"root@s2\" is not a host's name"},
		{"host: s2.example.com", "host: -v", ":10: \"-v\" is not a host's name"},
		{"host: s2.example.com", "host: 192.168.1.300", ":10: \"192.168.1.300\" is not a host's name"},
		{", host: 192.168.1.13", "", ":12: other nodes must find the server s3"},
		{"name: a1", "name: a_1", ":13: \"a_1\" cannot be the name of a node"},
		{"role: agent", "role: worker", ":13: the role is server (control plane) or agent (worker)"},
		{"role: agent,", "", ":13: a node needs a role"},
		{"name: home", "", "cluster.yaml: the cluster needs a name"},
		{"role: server", "role: agent", ":5: a cluster needs a server"},
	} {
		_, err := parse(Default, []byte(strings.ReplaceAll(home, c[0], c[1])))
		if err == nil || !strings.Contains(err.Error(), c[2]) || strings.Contains(err.Error(), "HUNTER2") {
			t.Errorf("%s: got %v, want %s", c[1], err, c[2])
		}
	}
}

func TestTheSchemaTakesTheExamplesAndNoTypo(t *testing.T) {
	example, dir := must(os.ReadFile("../../examples/ha/cluster.yaml")), t.TempDir()
	written := must(Start(filepath.Join(dir, Default), owner))
	schema := must(jsonschema.NewCompiler().Compile(written[1]))
	for text, valid := range map[string]bool{
		home: true, string(example): true, string(must(os.ReadFile(written[0]))): true,
		strings.Replace(home, "mac:", "mack:", 1): false,
	} {
		var value any
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			t.Fatal(err)
		}
		_, loadErr := parse(Default, []byte(text))
		if err := schema.Validate(value); (err == nil) != valid || (loadErr == nil) != valid {
			t.Errorf("%s\nthe schema says %v, and kiln %v", text, err, loadErr)
		}
	}
}
