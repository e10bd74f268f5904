//go:build linux

package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"kiln/internal/backup"
	"kiln/internal/layout"
	"kiln/internal/store"
)

const statusFile = layout.StateDir + "/backup.json"

// Status is what a node remembers of its backups.
type Status struct {
	// Last is when it made one, and Scheduled when it made one by its schedule.
	Last      time.Time `json:"last,omitzero"`
	Scheduled time.Time `json:"scheduled,omitzero"`
	// Fault says why the one that is due has failed.
	Fault string `json:"fault,omitempty"`
}

// ReadStatus returns the status of the node below root.
func ReadStatus(root string) (s Status) {
	_ = store.Load(root+statusFile, &s) // a damaged record only makes the next backup due
	return s
}

// Note records that a backup has reached its place.
func (n *Node) Note(d backup.Description) {
	s := ReadStatus(n.Root)
	s.Last = d.Made
	if err := store.Save(n.Root+statusFile, s); err != nil {
		n.Progress.Warnf("%v", err)
	}
}

func readSchedule(root string) (backup.Schedule, error) {
	s := backup.DefaultSchedule()
	text, err := os.ReadFile(root + backup.ScheduleFile)
	if err != nil {
		return s, store.UnlessMissing(err)
	}
	if json.Unmarshal(text, &s) != nil || s.Keep < 1 {
		return s, fmt.Errorf("%s is damaged; run kiln-node apply", backup.ScheduleFile)
	}
	return s, nil
}

// RunSchedule makes the backup that is due, if any, and deletes those that are no longer to be kept.
func (n *Node) RunSchedule(ctx context.Context, now time.Time) error {
	status := ReadStatus(n.Root)
	before := status
	schedule, err := readSchedule(n.Root)
	if err == nil && !schedule.Off && schedule.Due(status.Scheduled, now) &&
		n.holdsDatastore() == nil && n.exists(n.Config.ServerTokenFile()) {
		if err = n.keep(ctx, schedule, now); err == nil {
			status.Last, status.Scheduled = now, now
		}
	}
	if status.Fault = ""; err != nil {
		status.Fault = err.Error()
	}
	// A shutdown is no fault.
	if status == before || ctx.Err() != nil {
		return err
	}
	return errors.Join(err, store.Save(n.Root+statusFile, status))
}

func (n *Node) keep(ctx context.Context, schedule backup.Schedule, now time.Time) error {
	d, err := n.describe()
	if err != nil {
		return err
	}
	// With the cluster in the name, a server that has lost its disk leaves the old backups on a share alone.
	dir, prefix := n.Root+schedule.Dir, "scheduled-"+d.Cluster+"-"+n.Name
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	d.Made = now
	latest, err := backup.Save(dir, prefix, func(file *os.File) (string, error) {
		_, err := n.Write(ctx, file, nil)
		return d.FileName(prefix), err
	})
	if err != nil {
		return err
	}
	n.Progress.Printf("wrote %s", latest)
	names, err := store.Names(dir)
	if err := errors.Join(err, syncDir(dir)); err != nil {
		return err
	}
	var errs []error
	kept := 1
	for _, name := range slices.Backward(names) {
		stamp, ours := strings.CutPrefix(name, prefix)
		_, unstamped := time.Parse("-"+backup.TimeLayout+backup.Extension, stamp)
		switch cut := strings.HasPrefix(stamp, ".") && strings.HasSuffix(stamp, backup.PartSuffix); {
		case !ours || name == filepath.Base(latest):
		case unstamped == nil && kept < schedule.Keep:
			kept++
		case unstamped == nil || cut:
			errs = append(errs, os.Remove(filepath.Join(dir, name)))
		}
	}
	return errors.Join(errs...)
}
