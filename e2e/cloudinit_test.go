//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"

	"kiln/cluster/vm"
)

// workerData makes a worker in the ways of other distributions' guides. One of its files has a bad mode.
const workerData = `From nobody Tue Jan  2 03:04:05 2024
Content-Type: multipart/mixed; boundary="X"
MIME-Version: 1.0

--X
Content-Type: text/jinja2

## template: jinja
#cloud-config
ssh_authorized_keys: [%q]
write_files:
  - path: /etc/rancher/k3s/config.yaml
    content: |
      node-name: '{{ ds.meta_data.local_hostname }}-{{ v1.machine | replace("_", "-") }}'
  - path: /etc/systemd/system/k3s.service.env
    content: |
      K3S_TOKEN=join-secret
      K3S_URL=https://10.0.2.101:6443
  - {path: /etc/motd, content: hi, permissions: "rw-r--r--"}
--X
Content-Type: text/x-include-url

http://10.0.2.100/disks.yaml
--X--
`

const disksConfig = `#cloud-config
disk_setup:
  /dev/disk/by-id/virtio-second: {table_type: gpt, layout: true}
fs_setup:
  - {label: LONGHORN, filesystem: ext4, device: /dev/disk/by-id/virtio-first}
  - {label: PART, filesystem: ext4, device: /dev/disk/by-id/virtio-second, partition: auto}
mounts:
  - [LABEL=LONGHORN, /srv/longhorn, ext4, noatime, "0", "2"]
  - [LABEL=PART, /srv/part]
`

func TestCloudInit(t *testing.T) {
	web := httptest.NewServer(http.FileServer(http.Dir(folder(t, map[string]string{"disks.yaml": disksConfig}))))
	defer web.Close()
	// The agent need only send its first request. A bare connection may be kiln-node's probe of the network.
	var knocked atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		knocked.Store(true)
		http.NotFound(w, r)
	}))
	defer server.Close()

	options := vm.Options{
		Seed: configDrive(t, "config-2", map[string]string{
			"openstack/latest/meta_data.json": `{"uuid": "i-1", "hostname": "edge-1"}`,
			"openstack/latest/user_data":      fmt.Sprintf(workerData, testKey(t).Public()),
		}),
		NetOptions: []string{
			forward("10.0.2.100:80", web.Listener.Addr().String()),
			forward("10.0.2.101:6443", server.Listener.Addr().String()),
		},
	}
	for _, name := range []string{"first", "second"} {
		disk := tempFile(t, "disk", "")
		check(t, os.Truncate(disk, 64<<20))
		options.Args = append(options.Args, "-drive", "if=none,format=raw,id="+name+",file="+vm.Escape(disk),
			"-device", "virtio-blk-pci,drive="+name+",serial="+name)
	}
	n := boot(t, machine{Image: quickstart(t, "vm-amd64"), Options: options})
	awaitAgent := func() {
		t.Helper()
		n.waitSSH()
		n.await("the agent calls its server", bootTimeout, func() error {
			if !knocked.Load() {
				return errors.New("no request")
			}
			return nil
		})
		n.expect("findmnt -rno TARGET,LABEL", "/srv/longhorn LONGHORN", "/srv/part PART")
		n.expect("readlink -f /dev/disk/by-label/PART", "1")
		n.expect("sudo cat /etc/rancher/k3s/config.yaml", "node-name: 'edge-1-x86-64'")
	}

	awaitAgent()
	n.expect("sudo kiln-node status", "agent", "must be an octal mode", "http://10.0.2.100/disks.yaml")
	t.Log("kiln-node:", n.run(daemonMemoryScript))
	n.run("echo kept | sudo tee /srv/longhorn/note /srv/part/note")
	n.powerOff()

	// The drive and the web server are gone, and a volume of another kind has turned up.
	web.Close()
	knocked.Store(false)
	options = n.Options
	const unwanted = "write_files: [{path: /var/taken, content: x}]"
	options.Seed = configDrive(t, "cidata", map[string]string{"user-data": unwanted})
	n.start(options)
	awaitAgent()
	n.expect("cat /srv/longhorn/note /srv/part/note; test -e /var/taken || echo not taken", "kept\nkept\nnot taken")
	n.expect("sudo kiln-node status", "the data source cidata is not read")
}
