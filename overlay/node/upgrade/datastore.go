//go:build linux

package upgrade

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"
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
