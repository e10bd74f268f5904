//go:build linux

// Package pods ends a node's containers, which outlive k3s.
package pods

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"kiln/k3s"
)

// podGrace is Kubernetes's default time for a container to end by itself.
const podGrace = 30 * time.Second

// StopAll ends every container and releases its mounts, which would keep state busy at shutdown.
// k3s must have stopped, or it starts them again.
func StopAll(d *k3s.Distribution) error {
	groups, _ := filepath.Glob("/sys/fs/cgroup/kubepods*") // the pattern is valid
	for _, pid := range leaders(groups) {
		_ = unix.Kill(pid, unix.SIGTERM) // it may have ended
	}
	awaitEmpty(groups, podGrace)
	// The shims are what k3s leaves behind in its own group.
	groups = append(groups, "/sys/fs/cgroup/system.slice/"+d.Unit)
	var errs []error
	for _, group := range groups {
		if err := os.WriteFile(group+"/cgroup.kill", []byte("1"), 0); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	awaitEmpty(groups, 10*time.Second)

	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		below := func(prefix string) bool { return strings.HasPrefix(m.Mountpoint, prefix) }
		return !slices.ContainsFunc(d.PodMounts, below), false
	})
	for _, m := range slices.Backward(mounts) {
		if unix.Unmount(m.Mountpoint, 0) != nil {
			_ = unix.Unmount(m.Mountpoint, unix.MNT_FORCE|unix.MNT_DETACH) // it may have gone with its peer
		}
	}
	return errors.Join(append(errs, err)...)
}

// leaders returns each container's first process: the one whose parent is outside its group.
func leaders(groups []string) []int {
	var pids []int
	for _, group := range groups {
		_ = filepath.WalkDir(group, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.Name() != "cgroup.procs" {
				return nil //nolint:nilerr // groups vanish as their containers end
			}
			text, _ := os.ReadFile(path)
			members := strings.Fields(string(text))
			for _, member := range members {
				if pid, err := strconv.Atoi(member); err == nil && pid > 1 && !slices.Contains(members, parent(pid)) {
					pids = append(pids, pid)
				}
			}
			return nil
		})
	}
	return pids
}

func parent(pid int) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // it may have ended
	_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
	ppid, _, _ := strings.Cut(rest, "\n")
	return ppid
}

func awaitEmpty(groups []string, limit time.Duration) {
	populated := func(group string) bool {
		events, _ := os.ReadFile(group + "/cgroup.events") // a group that is gone is empty
		return strings.Contains(string(events), "populated 1")
	}
	for end := time.Now().Add(limit); slices.ContainsFunc(groups, populated) && time.Now().Before(end); {
		time.Sleep(100 * time.Millisecond)
	}
}
