//go:build linux

package pods

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"kiln/internal/store"
)

// The groups are plain folders. StopAll itself acts on the machine's own, so only a VM may run it.

func write(t *testing.T, name, text string) {
	t.Helper()
	if err := store.Write(name, []byte(text), 0o644); err != nil {
		t.Error(err)
	}
}

func TestOnlyAContainersFirstProcessLeads(t *testing.T) {
	self, above := os.Getpid(), os.Getppid()
	leads := func(members string) []int {
		group := t.TempDir()
		write(t, filepath.Join(group, "pod/container/cgroup.procs"), members)
		write(t, filepath.Join(group, "pod/container/cgroup.threads"), fmt.Sprintln(self))
		return leaders([]string{filepath.Join(group, "gone"), group})
	}
	if got := leads(fmt.Sprintln(self)); !slices.Equal(got, []int{self}) {
		t.Errorf("a process whose parent is outside its group gives %v", got)
	}
	if got := leads(fmt.Sprintf("%d\n%d\n", above, self)); slices.Contains(got, self) {
		t.Errorf("a process leads beside its parent: %v", got)
	}
	// A signal to 0 or -1 would reach many processes, and 1 is systemd.
	if got := leads("0\n-1\n1\nnone\n"); got != nil {
		t.Errorf("got %v, which are no container's processes", got)
	}
}

func TestTheWaitEndsWithTheLastProcessOrAtTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group := t.TempDir()
		waited := func() time.Duration {
			began := time.Now()
			awaitEmpty([]string{filepath.Join(group, "gone"), group}, podGrace)
			return time.Since(began).Round(time.Second)
		}
		write(t, group+"/cgroup.events", "populated 1\nfrozen 0\n")
		if got := waited(); got != podGrace {
			t.Errorf("a group that stays is awaited for %s", got)
		}
		time.AfterFunc(3*time.Second, func() { write(t, group+"/cgroup.events", "populated 0\nfrozen 1\n") })
		if got := waited(); got != 3*time.Second {
			t.Errorf("a group that empties after 3s is awaited for %s", got)
		}
	})
}
