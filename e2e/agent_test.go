//go:build e2e

package e2e

import (
	"bufio"
	"net"
	"path/filepath"
	"testing"
	"time"

	"kiln/cluster/vm"
)

const storageSpec = `name: storage
k3s: {source: build}
packages: [open-iscsi, nfs-common]
services: [iscsid.socket, own.service]
persist: [/etc/own]
kernel: {modules: [iscsi_tcp, nbd nbds_max=3]}
files: files
`

const ownUnit = `[Service]
Type=oneshot
ExecStart=/bin/cp /usr/local/share/own /run/own
[Install]
WantedBy=basic.target
`

// TestAgentWithNoServer has the scenarios that need no cluster, on a node whose k3s takes little of
// the machine. They share its one reboot.
func TestAgentWithNoServer(t *testing.T) {
	image := build(t, map[string]string{
		"kiln.yaml":                            storageSpec,
		"files/etc/systemd/system/own.service": ownUnit,
		"files/usr/local/share/own":            "from files",
	})
	socket := filepath.Join(t.TempDir(), "agent")
	n := boot(t, machine{
		Image: image,
		Files: map[string]string{"user-data": agentConfig},
		Options: vm.Options{Args: []string{
			"-chardev", "socket,id=agent,server=on,wait=off,path=" + socket,
			"-device", "virtio-serial", "-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0",
		}},
	})
	n.waitSSH()
	n.subtest("base system", func(t *testing.T) {
		n.checkBaseSystem(t)
		check(t, holds(`"pretty-name": "storage `)(askGuestAgent(socket, "guest-get-osinfo")))
	})
	const (
		kept  = "/etc/own/x /etc/cni/net.d/x /opt/cni/bin/x /usr/local/bin/x /root/x /mnt/x /srv/x"
		state = "sudo cat /etc/iscsi/initiatorname.iscsi " + kept
	)
	n.run("sudo systemctl start iscsid")
	n.run("sudo sh -ec 'for f in /etc/lost " + kept + "; do echo $f | install -D -m 600 /dev/stdin $f; done'")
	before := n.run(state)
	check(t, holds("InitiatorName=iqn.")(before, nil))

	n.subtest("a corrected token is taken", n.correctToken)
	n.step("a wrong network goes back and a sound one stays", n.changeNetwork)
	n.step("a wrong network goes back at boot", n.bootWithWrongNetwork)
	n.subtest("the listed folders outlast a reboot", func(t *testing.T) {
		if after := n.run("test ! -e /etc/lost && " + state); after != before {
			t.Errorf("after a reboot:\n%s\nwant:\n%s", after, before)
		}
	})
	n.subtest("a deliberate move stays", n.moveNetwork)
}

// The host has what Longhorn and Cilium ask of it, and the spec's keys take effect.
func (n *node) checkBaseSystem(t *testing.T) {
	n.expectAll(map[string]string{
		"sudo systemctl start iscsid && systemctl is-active iscsid": "active",
		"/sbin/mount.nfs -V":                                       "nfs-utils",
		"sudo start-statd && ps -o user= -C rpc.statd":             "statd",
		"findmnt -no PROPAGATION / ; findmnt -no PROPAGATION /var": "shared\nshared",
		"findmnt -no FSTYPE /sys/fs/bpf":                           "bpf",
		"cat /sys/module/nbd/parameters/nbds_max":                  "3",
		"ls /sys/module":                                           "iscsi_tcp",
		"cat /run/own":                                             "from files",
		"sudo touch /usr/bin/x 2>&1 || true":                       "Read-only",
		"ping -c1 127.0.0.1":                                       "1 received",
	})
	if failed := n.run("systemctl --failed --no-legend | grep -v k3s || true"); failed != "" {
		t.Errorf("units have failed:\n%s", failed)
	}
}

func askGuestAgent(socket, command string) (string, error) {
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return "", err
	}
	if _, err := conn.Write([]byte(`{"execute":"` + command + "\"}\n")); err != nil {
		return "", err
	}
	return bufio.NewReader(conn).ReadString('\n')
}
