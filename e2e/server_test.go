//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"kiln/cluster/vm"
)

// lateServer serves files to a guest at 10.0.2.100, but only once it has been opened.
type lateServer struct {
	option string
	open   atomic.Bool
}

func newLateServer(t *testing.T, files map[string]string) *lateServer {
	s := &lateServer{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if text, found := files[path.Base(r.URL.Path)]; !s.open.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else if !found {
			w.WriteHeader(http.StatusNotFound)
		} else {
			fmt.Fprint(w, text)
		}
	}))
	t.Cleanup(server.Close)
	s.option = forward("10.0.2.100:80", server.Listener.Addr().String())
	return s
}

const liveDropin = "/etc/rancher/k3s/config.yaml.d/90-mine.yaml"

const liveConfig = `#cloud-config
hostname: live
ssh_authorized_keys: [http://10.0.2.100/keys]
users:
  - default
  - {name: ann, sudo: "ALL=(ALL) NOPASSWD:ALL", groups: [operators]}
network:
  version: 2
  ethernets:
    second:
      match: {macaddress: "52:54:00:00:00:02"}
      addresses: [192.168.77.5/24]
mounts:
  - {device: /dev/disk/by-id/virtio-data, path: /mnt/data, type: ext4, format: true}
k3os:
  token: hunter2hunter2
runcmd:
  - echo once >>/mnt/data/runs
  - |
    cat >` + liveDropin + ` <<END
    etcd-snapshot-schedule-cron: "0 */6 * * *"
    node-label: [rack=one]
    node-taint: [slow=yes:PreferNoSchedule]
    END
`

const (
	newSchedule = "etcd-snapshot-schedule-cron: \"15 3 * * *\"\n"
	// fatalDropin passes kiln's checks, and ends k3s.
	fatalDropin = newSchedule + "kubelet-arg: [max-pods=many]"
)

// TestConfiguredServer has the scenarios that need a running cluster on one image.
func TestConfiguredServer(t *testing.T) {
	keys := newLateServer(t, map[string]string{"keys": testKey(t).Public()})
	disk := filepath.Join(t.TempDir(), "data.qcow2")
	command(t, "qemu-img", "create", "-q", "-f", "qcow2", disk, "256M")
	n := boot(t, machine{
		Image: closedImage(t),
		Files: map[string]string{"user-data": liveConfig + ownTraefikConfig, "meta-data": "instance-id: live\n"},
		Options: vm.Options{
			NetOptions: []string{keys.option, "hostname=from-dhcp"},
			Args: []string{
				"-drive", "if=none,id=data,format=qcow2,file=" + vm.Escape(disk),
				"-device", "virtio-blk-pci,drive=data,serial=data,addr=0x10",
				"-netdev", "user,id=second,restrict=on,ipv6=off,net=192.168.77.0/24",
				"-device", "virtio-net-pci,netdev=second,mac=52:54:00:00:00:02,addr=0x11,romfile=",
			},
		},
	})
	n.waitConsole(`cannot fetch SSH keys .* 503`)
	keys.open.Store(true)
	c := n.cluster()
	n.subtest("manifests named like omitted components", func(t *testing.T) { n.keepOwnManifests(t, c) })
	c.awaitClosedPods()
	n.subtest("AppArmor and NetworkPolicy", func(t *testing.T) { checkIsolation(t, c) })
	n.subtest("a CNI plugin can be installed", func(*testing.T) { n.installPlugin(c) })
	n.awaitProven()
	n.subtest("the host is as configured", n.checkLiveHost)
	n.step("live apply", func(t *testing.T) { n.applyLive(t, c) })
	n.subtest("the consoles show a healthy node", n.checkScreens)
	n.subtest("kiln-node is small at rest", n.checkMemory)
	n.step("events wake the daemon", func(*testing.T) {
		// At rest it sleeps for minutes, so only an event can show these in time.
		n.run("sudo ip address add 10.0.2.77/24 dev $(ip -o route get 10.0.2.2 | cut -d' ' -f3)")
		n.awaitFile("the new address", statusFile, time.Minute, holds("10.0.2.77"))
		n.run("sudo systemctl stop k3s")
		n.awaitFile("k3s's stop", bannerFile, time.Minute, holds("server, stopped"))
	})
	n.step("all holds after a reboot with the key server down", func(t *testing.T) {
		keys.open.Store(false)
		n.rebootLive(t, c)
	})
	n.subtest("the daemon notices a leap of the clock", func(*testing.T) {
		n.awaitProven()
		n.run("sudo date -s '+40 days'")
		n.awaitEvent("journalctl -b -q -u kiln-node", "the clock has leapt")
	})
}

func (c cluster) awaitSchedule() {
	c.t.Helper()
	c.await("the new schedule", "15 3 * * *", "get", "node", "live", "-o",
		`jsonpath={.metadata.annotations.k3s\.io/node-args}`)
}

func (n *node) applyLive(t *testing.T, c cluster) {
	marks := []string{"get", "node", "live", "-o", "jsonpath=[{.metadata.labels.rack}{.spec.taints[*].key}]"}
	c.await("the label and the taint", "[oneslow]", marks...)
	const processes = "find /sys/fs/cgroup/kubepods.slice -name cgroup.procs -exec cat {} + 2>/dev/null; true"
	running := strings.Fields(n.run(processes))

	// A change restarts k3s, and what was removed goes away.
	before := n.k3sStart()
	n.write("/tmp/next.yaml", newSchedule)
	edited := n.number("sudo sh -c 'cp /tmp/next.yaml " + liveDropin + "; read now idle </proc/uptime; echo $now'")
	c.awaitSchedule()
	restarted := n.k3sStart()
	t.Logf("from the edit to the new k3s process: %.1f s", restarted-edited)
	if restarted == before || restarted-edited > 45 {
		t.Errorf("k3s was started at %.1f s for an edit at %.1f s", restarted, edited)
	}
	c.await("no label and no taint", "[]", marks...)
	n.awaitProven()

	// Nor do a comment, a fault or a fixed setting restart it. Each report shows that the edit was seen.
	n.write(liveDropin, "# at night\n"+newSchedule)
	n.awaitEvent("sudo kiln-node explain --key etcd-snapshot-schedule-cron", "90-mine.yaml:2")
	n.write(liveDropin, newSchedule+"disable: ['']\n")
	n.awaitReport("error: " + liveDropin + ":2")
	n.write(liveDropin, newSchedule+"cluster-init: true\n")
	n.awaitReport("cluster-init is fixed")
	if now := n.k3sStart(); now != restarted {
		t.Errorf("k3s was restarted at %.1f s, and should have run since %.1f s", now, restarted)
	}

	n.write(liveDropin, fatalDropin)
	n.awaitReport("rolled back")
	n.waitConsole("rolled back .* kubelet-arg")
	n.awaitProven()
	now := strings.Fields(n.run(processes))
	kept := slices.DeleteFunc(slices.Clone(running), func(pid string) bool { return !slices.Contains(now, pid) })
	if len(kept) < 2 {
		t.Errorf("the containers' processes are %q, and were %q", now, running)
	}
	restarts := c.kubectl("get", "pods", "-o", "jsonpath={.items[*].status.containerStatuses[*].restartCount}")
	if strings.Trim(restarts, "0 ") != "" {
		t.Errorf("the addon's containers were restarted %s times", restarts)
	}
	n.expect("kiln-node status", "rolled back")
	t.Log(n.run("journalctl -q -o short-monotonic -u kiln-node"))
}

func (n *node) checkScreens(t *testing.T) {
	n.awaitReport("Health     Ready")
	n.waitConsole(`Name +live\nHealth +Ready\n(?s:.*)\nlive login: `)
	n.expect("sudo kiln-node status", "web (apply)", "the first expires on")
	// This file holds the characters of the video console.
	const video = "sudo fold -w80 /dev/vcs1"
	n.awaitEvent(video, "Health     Ready")
	if screen := n.run(video); strings.Count(screen, "Health  ") != 1 || !strings.Contains(screen, "live login:") {
		t.Errorf("the video console should show one screen and a login:\n%s", screen)
	}
}

// checkMemory gives the daemon two checks of the node's health, after each of which it returns what it has freed.
func (n *node) checkMemory(t *testing.T) {
	n.await("under 30 MB", 2*time.Minute, func() error {
		if size := n.daemonMegabytes(); size >= 30 {
			return fmt.Errorf("it takes %.1f MB:\n%s", size, n.run(daemonMemoryScript))
		}
		return nil
	})
	t.Log(n.run(daemonMemoryScript))
}

func (n *node) daemonMegabytes() float64 {
	return n.number(daemonMemoryScript+` | awk '/^VmRSS/ {print $2}'`) * 1024 / 1e6
}

const daemonMemoryScript = "grep -E 'VmRSS|RssAnon' /proc/$(systemctl show -P MainPID kiln-node)/status"

// rebootLive boots the node that applyLive has left on a rolled-back config.
func (n *node) rebootLive(t *testing.T, c cluster) {
	n.powerOff()
	n.start(n.Options)
	n.waitSSH()
	n.awaitReport("server, running")
	n.checkLiveHost(t)
	n.expect("sudo cat /boot/config/last-boot.txt", "rolled back")
	n.expect("sudo cat "+liveDropin, fatalDropin)
	c.awaitSchedule()
	n.expect("sudo kiln-node explain --running", "15 3 * * *")
	shown := n.run("sudo cat /boot/config/last-boot.txt /proc/$(systemctl show -P MainPID k3s)/cmdline; journalctl -q")
	for line := range strings.Lines(n.console() + shown) {
		if strings.Contains(line, "hunter2") {
			t.Errorf("the token is shown: %s", line)
		}
	}
}

func (n *node) checkLiveHost(*testing.T) {
	n.expectAll(map[string]string{
		"echo =$(hostname)=":                 "=live=",
		"ip -4 -o address":                   "192.168.77.5/24",
		"findmnt -n -o FSTYPE /mnt/data":     "ext4",
		"echo =$(cat /mnt/data/runs)=":       "=once=",
		"sudo -u ann sudo id ann":            "(operators)",
		"findmnt -n -o OPTIONS /boot/config": "ro,",
		"kubectl get nodes -o name":          "node/live",
	})
}

// k3sStart returns when k3s's process began, in seconds from boot.
func (n *node) k3sStart() float64 {
	n.t.Helper()
	return n.number("systemctl show -P ExecMainStartTimestampMonotonic k3s") / 1e6
}

// awaitProven waits until k3s's config has become the last good one.
func (n *node) awaitProven() {
	n.t.Helper()
	n.awaitFile("a proven config", statusFile, readyTimeout, func(text string, err error) error {
		var status struct{ K3s struct{ Proven bool } }
		if err == nil && (json.Unmarshal([]byte(text), &status) != nil || !status.K3s.Proven) {
			return fmt.Errorf("the status is %s", text)
		}
		return err
	})
}

func TestLateConfigURL(t *testing.T) {
	source := newLateServer(t, map[string]string{
		"meta-data": "instance-id: late\n",
		"user-data": "hostname: late\nk3os: {server_url: 'https://10.0.2.101:6443', token: hunter2hunter2}\n",
	})
	n := boot(t, machine{
		Image:   quickstart(t, "vm-amd64"),
		Files:   map[string]string{"user-data": "k3os: {data_sources: ['http://10.0.2.100/']}\n"},
		Options: vm.Options{NetOptions: []string{source.option}},
	})
	n.waitSSH()
	n.awaitReport("503")
	n.expect("kiln-node status", "waiting for the data source")
	source.open.Store(true)
	n.awaitLog("k3s", "Starting k3s agent", bootTimeout)
	n.expect("hostname", "late")
	n.run("sudo test ! -e /var/lib/rancher/k3s/server/db")
}
