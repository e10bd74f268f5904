package local

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"kiln/cluster/file"
	"kiln/cluster/secrets"
	"kiln/cluster/vm"
	"kiln/overlay/config"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/preview"
)

func TestMembersMeetOnTheLink(t *testing.T) {
	example, err := os.ReadFile("../../examples/ha/cluster.yaml")
	if err != nil {
		t.Fatal(err)
	}
	const scattered = `name: a
nodes:
- {name: a1, role: agent, address: 10.0.2.15/24, mac: "52:54:00:00:00:01"}
- {name: s1, role: server, host: s1.lan}
- {name: s2, role: server, host: 172.16.0.2}
`
	t.Chdir(t.TempDir())
	for text, wants := range map[string][][]string{
		string(example): {
			{"name: s1", "Address=192.0.2.11/24", "Gateway=192.0.2.1\n", "Gateway=10.0.2.2\n", "Name=cluster"},
			{"name: s2", "node-ip:[192.0.2.12]"}, {"name: s3"},
			{"name: a1", "Address=192.0.2.", "node-ip:[192.0.2.", "PermanentMACAddress=" + linkMAC(3)},
		},
		scattered: {
			{"name: s1", "node-ip:[10.0.2.", "Destination=172.16.0.2/32", "Gateway=198.18.0.2\n"},
			{"name: a1", "PermanentMACAddress=52:54:00:00:00:01", " s1.lan\n", "server:[https://s1.lan:6443]"},
			{"name: s2", "Address=172.16.0.2/24", "Destination=10.0.2.15/32"},
		},
	} {
		writeFiles(t, map[string]string{file.Default: text})
		c := cluster{Options: Options{Secrets: secrets.New(nil)}}
		if c.Cluster, err = file.Load(file.Default); err != nil {
			t.Fatal(err)
		}
		if c.key, err = vm.LoadKey("key"); err != nil {
			t.Fatal(err)
		}
		if err := c.placeMembers(); err != nil {
			t.Fatal(err)
		}
		for i, m := range c.members {
			var sources []plan.Source
			for name, data := range c.memberFiles(m) {
				sources = append(sources, plan.Source{Name: name, Data: data})
			}
			p := config.Translate(config.Identify(sources...), nil)
			s := preview.Of(p, true)
			shown := fmt.Sprint("name: ", s.Hostname, s.Effective, s.Files, s.Users)
			for _, want := range append(wants[i], "flannel-iface:[cluster]", c.key.Public()) {
				if !strings.Contains(shown, want) || len(p.Diagnostics) > 0 {
					t.Errorf("%s lacks %q, or has faults:\n%s\n%s", m.Node.Name, want, shown, p.Diagnostics)
				}
			}
		}
	}
}
