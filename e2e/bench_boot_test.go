//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"
)

// BenchmarkBoot times the quick start's first two boots from the kernel's start, by the node's own clock.
func BenchmarkBoot(b *testing.B) {
	n := boot(b, machine{Image: quickstart(b, "vm-amd64")})
	c := n.cluster()
	first := n.secondsToReady(c)
	k3sStart := n.k3sStart()
	c.await("CoreDNS and the addon run", "",
		"wait", "--for=condition=Available", "--timeout=50s", "deployment", "--all", "-A")

	n.awaitProven()
	n.await("pinned images", readyTimeout, func() error {
		_, err := n.try("sudo ctr images list | grep -q kiln.pinned && ! pgrep -P $(systemctl show -P MainPID kiln-node)")
		return err
	})

	// The span is that of the daemon's longest sleep.
	const rest, processorTime = 5 * time.Minute, "systemctl show kiln-node --value -p CPUUsageNSec"
	before := n.number(processorTime)
	time.Sleep(rest)
	used := n.number(processorTime) - before
	memory := n.daemonMegabytes()

	n.powerOff()
	n.start(n.Options)
	second := n.secondsToReady(n.cluster())
	report(b, map[string]float64{
		"k3s-exec-s": k3sStart, "first-ready-s": first, "exec-share-%": 100 * k3sStart / first, "second-ready-s": second,
		"second-imports": n.number("journalctl -b -q -u k3s | grep -c 'Importing images from' || true"),
		"node-MB":        memory, "node-cpu-%": 100 * used / float64(rest),
	})
}

// secondsToReady waits for a Ready that this boot's kubelet has reported, and not one left from the last.
func (n *node) secondsToReady(c cluster) float64 {
	n.t.Helper()
	const ready = `.items[0].status.conditions[?(@.type=="Ready")]`
	want := n.run(bootIDScript) + " True "
	var status string
	n.await("Ready", readyTimeout, func() (err error) {
		status, err = c.try("get", "nodes", "-o",
			"jsonpath={.items[0].status.nodeInfo.bootID} {"+ready+".status} {"+ready+".lastHeartbeatTime}")
		return holds(want)(status, err)
	})
	reported, err := time.Parse(time.RFC3339, strings.TrimPrefix(status, want))
	check(n.t, err)
	return float64(reported.Unix()) - n.number("awk '/^btime/ {print $2}' /proc/stat")
}
