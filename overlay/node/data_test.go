//go:build linux

package node

import (
	"os"
	"strings"
	"testing"

	"kiln/overlay/node/datasource"
)

// withDataSources reads the real data sources of the node's folder, from which no cloud can be asked.
func (n *node) withDataSources() *node {
	n.load = datasource.Load
	return n
}

func TestK3sWaitsForWhatIsIncluded(t *testing.T) {
	n := newNode(t, "#include\n/srv/join.yaml").withDataSources().powerOn()
	n.expect("waiting for the data source: cannot include /srv/join.yaml")
	n.Write("/srv/join.tmp", "hostname: n1\nk3os: {server_url: 'https://10.0.0.1:6443', token: hunter2}")
	if err := os.Rename(n.Root+"/srv/join.tmp", n.Root+"/srv/join.yaml"); err != nil {
		t.Fatal(err)
	}
	for n.unread != nil {
		<-n.fetched
		n.apply(false)
	}
	n.expect("running", "agent n1")

	n.Write("/srv/keys.yaml", keyConfig)
	n.edit(configFile, "#include\n/srv/join.yaml\n/srv/keys.yaml")
	n.Expect(keysFile, key+"\n")
}

func TestALateKindOfDataSourceMustBeNamed(t *testing.T) {
	n := newNode(t, "hostname: n1").withDataSources().powerOn()
	n.expect("running", "server n1")
	n.data.stop()
	n.data.loading.Lock() // No read of the first boot outlives it.
	n.Write("/sys/firmware/qemu_fw_cfg/by_name/opt/kiln/user-data/raw", keyConfig)
	n.powerOn().expect("the data source fw_cfg is not read", "server n1")
	if strings.Contains(n.Read(keysFile), key) {
		t.Error("its key was taken")
	}
	n.edit(configFile, "hostname: n1\nk3os: {data_sources: [fw_cfg]}")
	n.Expect(keysFile, key+"\n")
}
