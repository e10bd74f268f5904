//go:build linux

package upgrade

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"kiln/k3s"
	"kiln/overlay/node/pods"
)

// Datastore is a snapshot to take. It is the owner's way back once an upgrade has passed.
type Datastore struct {
	// Dir is k3s's server/db, which holds SQLite's files or etcd's.
	Dir string `json:"dir"`
}

// TakeSnapshot takes the snapshot that is due, if any. k3s must not be running: then a plain copy
// is sound for SQLite and etcd alike.
func (n *Node) TakeSnapshot(ctx context.Context) error {
	r, err := n.Record()
	if err != nil || r.Datastore == nil {
		return err
	}
	if err := copyFolder(ctx, r.Datastore.Dir, r.Datastore.Dir+"-before-upgrade"); err != nil {
		return err
	}
	unix.Sync()
	n.step("copy the datastore")
	return n.change("record the snapshot", func(r *Record) { r.Datastore = nil })
}

func copyFolder(ctx context.Context, from, to string) error {
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	if _, err := os.Stat(from); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	cp := exec.CommandContext(ctx, "cp", "--archive", "--no-target-directory", from+"/.", to)
	if out, err := cp.CombinedOutput(); err != nil {
		return errors.Join(fmt.Errorf("cannot copy %s: %w: %s", from, err, bytes.TrimSpace(out)), os.RemoveAll(to))
	}
	return nil
}

// A new k3s may change the datastore so that the old one cannot open it, and putting back a copy
// would lose what clients have written since. So the only server of a cluster rehearses: its trial
// runs on an overlay of the datastore, with the API where no client looks for it. Nothing of that
// outlives a reboot, so a fallback needs no help from the old image. Once the trial has passed, k3s
// starts again on the real datastore.

// rehearsalDir exists from before a rehearsal's first mount until after its last has gone.
func (n *Node) rehearsalDir() string { return filepath.Join(n.RunDir, "rehearsal") }

func (n *Node) isRehearsing() bool {
	_, err := os.Stat(n.rehearsalDir())
	return err == nil
}

// RehearsalIsOver reports whether k3s still runs on the scratch copy of a trial that has passed.
func (n *Node) RehearsalIsOver() bool {
	if !n.isRehearsing() {
		return false
	}
	r, err := n.Record()
	return err == nil && !n.IsOnTrial(r)
}

// Rehearse begins or ends a rehearsal, as the record calls for, and returns k3s's flags for that.
// k3s must not be running.
func (n *Node) Rehearse(config *k3s.Config) (flags []string, _ error) {
	scratch, kubeconfig := filepath.Join(config.ServerDir(), "trial-scratch"), n.Root+config.Distribution().Kubeconfig()
	if err := n.endRehearsal(config, kubeconfig); err != nil {
		return nil, err
	}
	if err := os.RemoveAll(scratch); err != nil {
		return nil, err
	}
	// A trial with an unreadable record is given up, and no other start is to wait for one.
	if r, _ := n.Record(); !n.IsOnTrial(r) || !r.Trial.Rehearsal || !config.ServesAPI() {
		return nil, nil
	}
	if err := os.MkdirAll(n.rehearsalDir(), 0o700); err != nil {
		return nil, err
	}
	for _, dir := range config.StateDirs() {
		if err := overlay(dir, filepath.Join(scratch, filepath.Base(dir))); err != nil {
			return nil, err
		}
	}
	// Where the API stays on loopback, kubectl on the node gets no kubeconfig to reach it by.
	shown := kubeconfig
	if config.Distribution().FixedAPIPort {
		if err := fence(config, "-I"); err != nil {
			return nil, err
		}
		shown = filepath.Join(n.rehearsalDir(), "closed")
		if err := os.WriteFile(shown, []byte("# The API is closed during the trial of an image.\n"), 0o600); err != nil {
			return nil, err
		}
	}
	if err := pin(kubeconfig, shown); err != nil {
		return nil, err
	}
	return config.SecludedFlags(filepath.Join(n.rehearsalDir(), "kubeconfig")), nil
}

func overlay(dir, scratch string) error {
	upper, work := filepath.Join(scratch, "upper"), filepath.Join(scratch, "work")
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.MkdirAll(upper, 0o700), os.MkdirAll(work, 0o700)); err != nil {
		return err
	}
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", dir, upper, work)
	if err := unix.Mount("overlay", dir, "overlay", 0, options); err != nil {
		return fmt.Errorf("cannot mount a scratch copy of %s: %w", dir, err)
	}
	return nil
}

// pin mounts shown on k3s's kubeconfig, as k3s would replace that by a link to the rehearsal's.
func pin(file, shown string) error {
	if info, err := os.Lstat(file); err != nil || !info.Mode().IsRegular() {
		if err := errors.Join(os.RemoveAll(file), os.WriteFile(file, nil, 0o600)); err != nil {
			return err
		}
	}
	return unix.Mount(shown, file, "", unix.MS_BIND, "")
}

func (n *Node) endRehearsal(config *k3s.Config, kubeconfig string) error {
	if !n.isRehearsing() {
		return nil
	}
	// A static pod would go on writing to the scratch copy.
	if d := config.Distribution(); d.HasStaticPods() {
		if err := cmp.Or(pods.StopAll(d), pods.Forget("", config)); err != nil {
			return err
		}
	}
	mounts := []string{kubeconfig}
	for _, dir := range config.StateDirs() {
		// The owner may have a disk of their own mounted there.
		var fs unix.Statfs_t
		if unix.Statfs(dir, &fs) == nil && fs.Type == unix.OVERLAYFS_SUPER_MAGIC {
			mounts = append(mounts, dir)
		}
	}
	for _, target := range mounts {
		err := unix.Unmount(target, unix.MNT_DETACH)
		if notMounted := errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT); err != nil && !notMounted {
			return fmt.Errorf("cannot unmount %s: %w", target, err)
		}
	}
	if config.Distribution().FixedAPIPort {
		_ = fence(config, "-D") // a start that failed may not have got so far
	}
	return os.RemoveAll(n.rehearsalDir())
}
