package file

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"kiln/cluster/secrets"
	"kiln/overlay/config"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/preview"
)

var kept = &secrets.Secrets{Owners: []string{owner}, Token: "k7q2-server", AgentToken: "k7q2-agent", Seed: "seed"}

func derive(name string) (*Config, error) {
	c, err := Load(Default)
	if err != nil {
		return nil, err
	}
	return c.Derive(must(c.Node(name)), kept)
}

// onNode returns what a node does for the bytes that it gets.
func onNode(t *testing.T, derived *Config) preview.Summary {
	t.Helper()
	p := config.Translate([]plan.Source{{Name: "user-data", Data: derived.Data}}, nil)
	if len(p.Diagnostics) > 0 {
		t.Errorf("%s has faults:\n%s", derived.Node.Name, p.Diagnostics)
	}
	return preview.Of(p, true)
}

func TestEachNodeGetsItsPlace(t *testing.T) {
	const (
		tokens = "agent-token:[k7q2-agent]"
		start  = "name: home\nnodes:\n- {name: s1, role: server, address: '2001:db8::1/64'}\n"
		second = "- {name: s2, role: server, host: s2}\n"
	)
	for _, c := range [][3]string{
		{home, "s1", "server [192.168.1.12 192.168.1.13] map[" + tokens + " cluster-init:[true] " +
			"kubelet-arg:[max-pods=200] node-ip:[192.168.1.11] tls-san:[192.168.1.10] token:[k7q2-server]]"},
		{home, "s2", "server [] map[" + tokens + " kubelet-arg:[max-pods=200] node-ip:[192.168.1.12] " +
			"server:[https://192.168.1.10:6443] tls-san:[s2.example.com 192.168.1.10] token:[k7q2-server]]"},
		{home, "a1", "agent [] map[kubelet-arg:[max-pods=200] node-label:[gpu=a] " +
			"server:[https://192.168.1.10:6443] token:[k7q2-agent]]"},
		{"name: home\nnodes: {name: s1, role: server}", "s1", "server [] map[" + tokens + " token:[k7q2-server]]"},
		{start + "- {name: '007', role: agent}", "007",
			"agent [] map[server:[https://[2001:db8::1]:6443] token:[k7q2-agent]]"},
		{start + second + "serverConfig: db.yaml", "s2",
			"server [] map[" + tokens + " datastore-endpoint:[postgres://db/k3s] token:[k7q2-server]]"},
	} {
		enter(t, c[0], "db.yaml", "k3s: {args: [--datastore-endpoint=postgres://db/k3s]}")
		derived := must(derive(c[1]))
		s := onNode(t, derived)
		if got := fmt.Sprint(s.Role, " ", s.Peers, " ", s.Effective); got != c[2] || s.Hostname != c[1] {
			t.Errorf("%s is\n%s, want\n%s", s.Hostname, got, c[2])
		}
		if s.Role == "agent" && bytes.Contains(derived.Data, []byte(kept.Token)) {
			t.Error("an agent has the servers' token")
		}
	}
}

func TestTheDeskShowsWhatTheNodeDoes(t *testing.T) {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	fmt.Fprint(packer, "timezone: Europe/Berlin\r\n")
	_ = packer.Close() // a buffer takes all
	enter(t, strings.Replace(home, "common.yaml", "common.yaml, a.sh, b.gz, é.yaml", 1)+"owners: "+owner+" me@desk\n",
		"a.sh", "#!/bin/sh\ncat <<EOF\n--kiln-part\nEOF", "b.gz", packed.String(),
		"é.yaml", "network: {ethernets: {eth0: {dhcp6: true}}}\nwrite_files:\n- path: /etc/motd\n  content: |+\n    hi\n\n")
	for _, name := range []string{"s1", "s2", "s3", "a1"} {
		derived := must(derive(name))
		node, desk := onNode(t, derived), preview.Of(derived.Translate(), true)
		if len(node.Commands) != 1 || node.Commands[0].Text != desk.Commands[0].Text || node.Timezone == "" {
			t.Fatalf("%s has lost a part: %+v", name, node)
		}
		// These name the sources.
		node.Dropins, node.Commands = desk.Dropins, desk.Commands
		if !reflect.DeepEqual(node, desk) {
			t.Errorf("the node does\n%+v\nand the desk shows\n%+v", node, desk)
		}
	}
	private, _ := kept.HostKey("s1")
	shown := fmt.Sprint(onNode(t, must(derive("s1"))))
	for _, want := range []string{
		"PermanentMACAddress=52:54:00:00:00:1a", "Address=192.168.1.11/24", "Gateway=192.168.1.1", "DNS=192.168.1.1",
		`"recipients":["` + owner, "DHCP=ipv6", HostKeyFile + " 0600", private, owner,
	} {
		if !strings.Contains(shown, want) {
			t.Errorf("s1 lacks %s in\n%s", want, shown)
		}
	}
	if install := must(derive("s2")).Translate().Install; install.Device != "/dev/sda" || install.Wipe {
		t.Errorf("s2 is installed as %+v", install)
	}
}

// Else each edit, and each colleague's checkout, would show as a change on every node.
func TestTheBytesFollowOnlyFromWhatIsMeant(t *testing.T) {
	enter(t, home)
	want := must(derive("s1")).Data
	retyped := strings.NewReplacer("name: s1", "Name: S1", "role: server", "ROLE: Server", ":1a", ":1A",
		"[common.yaml]", `.\common.yaml`,
		"nodes:\n", "# mine\nowners:\n\nnodes:\n  - {name: a0, role: agent}\n").Replace(home)
	windows := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
	write(t, Default, windows(retyped), "common.yaml", windows(string(must(os.ReadFile("common.yaml")))))
	if got := must(derive("s1")).Data; !bytes.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestConfigsThatContradictTheFile(t *testing.T) {
	for _, c := range [][2]string{
		{"k3s: {role: agent}", "cluster.yaml:8: s2 has the role server, but"},
		{"k3s: {config: {node-name: other}}", "cluster.yaml:7: one of the configs of s2 has Kubernetes know it by another"},
		{"\nk3s: {config: {cluster-cidr: 10.8.0.0/16}}", "own.yaml:2: cluster-cidr must be alike on all servers"},
		{"k3s: {args: [--disable=servicelb]}", "own.yaml:1: whether servicelb runs must be alike on all servers"},
		{"version: 2\nethernets: {eth0: {dhcp4: true}}", "cluster.yaml:11: own.yaml is read as network-config"},
		{"hostname: other", "warning: cluster.yaml:7: this wins over the host name other"},
		{"k3s: {token: hunter2}", "warning: own.yaml:1: token has no effect on s2, as cluster.yaml:8 sets it"},
		{"k3s: {config: {node-ip: 10.0.0.1}}", "warning: own.yaml:1: node-ip has no effect on s2, as cluster.yaml:9"},
		{"k3s: {args: [--tls-sam=x]}", "error: own.yaml:1: "},
	} {
		enter(t, strings.Replace(home, "install: /dev/sda", "config: own.yaml", 1), "own.yaml", c[0])
		derived, err := derive("s2")
		got := fmt.Sprint(err)
		if err == nil {
			got = derived.Translate().Diagnostics.String()
		}
		if !strings.Contains(got, c[1]) || strings.Contains(got, "hunter2") {
			t.Errorf("%s: got %s, want %s", c[0], got, c[1])
		}
	}
	for list, want := range map[string]string{"absent.yaml": ":13: there is no absent", "common.yaml": "listed twice"} {
		enter(t, strings.Replace(home, "gpu.yaml", list, 1))
		if _, err := derive("a1"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTheExampleIsSound(t *testing.T) {
	c := must(Load("../../examples/ha/cluster.yaml"))
	for _, n := range c.Nodes {
		onNode(t, must(c.Derive(n, kept)))
	}
	if len(c.Servers()) != 3 || len(c.Nodes) != 4 {
		t.Errorf("it has %d servers among %d nodes", len(c.Servers()), len(c.Nodes))
	}
}
