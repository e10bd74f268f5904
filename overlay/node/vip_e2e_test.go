//go:build e2e && linux

package node

import (
	"os/exec"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"kiln/internal/wait"
	"kiln/overlay/node/route"
)

func TestVIPIsNotAmongTheNodesAddresses(t *testing.T) {
	runtime.LockOSThread() // never unlocked, so that the namespace ends with the test
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		t.Fatalf("cannot make a network namespace; run the test as root: %v", err)
	}
	namespace, err := unix.Open("/proc/thread-self/ns/net", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(namespace)
	changed := wait.NewSignal()
	go func() {
		runtime.LockOSThread()
		if unix.Setns(namespace, unix.CLONE_NEWNET) == nil {
			_ = onAddressChange(t.Context(), changed) // without it, no event comes
		}
	}()
	wakes := func(script string) bool {
		if out, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", script, err, out)
		}
		select {
		case <-changed:
			return true
		case <-time.After(time.Second):
			return false
		}
	}
	if !wakes("true") {
		t.Fatal("the subscription has not begun")
	}
	if wakes("ip link set lo up; ip address add 192.0.2.100/32 dev lo scope host") {
		t.Error("the virtual IP wakes the loop")
	}
	if !wakes("ip link add eth0 up type veth peer name other; ip address add 192.0.2.11/24 dev eth0") {
		t.Error("the node's own address does not wake the loop")
	}
	if got := addresses(route.Links()); !slices.Equal(got, []string{"192.0.2.11"}) {
		t.Errorf("the node's addresses are %q", got)
	}
}
