package format

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"kiln/internal/progress"
)

// A batch's files wait in a stage: a hidden folder in the output folder, which is locked while its build runs.
const (
	stagePrefix = ".kiln-part-"
	stageLock   = ".lock"
	// journalFile appears in a stage once its files are whole. From then on any build may finish the batch.
	journalFile = ".journal"
)

var (
	stageName = regexp.MustCompile(`^` + regexp.QuoteMeta(stagePrefix) + `\d+$`)
	// loosePart matches what WriteFile leaves when it is killed, and captures the name of the file that it was writing.
	loosePart = regexp.MustCompile(`^\.\.?(.+?)(?:\.\d+)?\.part-\d+$`)
)

// Set is the files that an output folder can hold of one image for one board.
type Set struct {
	Names []string
	// Mark is a further file, which each build writes and which changes whenever the image does.
	Mark string
}

// Batch is files that enter a folder together with their lines in its SHA256SUMS.
type Batch struct {
	// Sums lists the files. Write each to its Path, and then Add it.
	Sums
	dir, stage string
	sets       []Set
	lock       *flock.Flock
	report     *progress.Reporter
}

// journal says what a batch does to its folder.
type journal struct {
	New Sums `json:"new"`
	// Stale are the files of earlier images, with the sums that they were written with.
	Stale Sums `json:"stale"`
}

// StartBatch clears away what killed builds have left in dir, and starts a batch. The caller must Close it.
func StartBatch(ctx context.Context, dir string, sets []Set, report *progress.Reporter) (*Batch, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	defer lockFolder(ctx, dir).Close()
	b := &Batch{Sums: Sums{}, dir: dir, sets: sets, report: report}
	err := b.sweep(ctx)
	if err != nil {
		return nil, err
	}
	if b.stage, err = os.MkdirTemp(dir, stagePrefix); err != nil {
		return nil, err
	}
	b.lock = flock.New(b.Path(stageLock))
	// Where there are no locks, no other build can get this one, and so none sweeps the stage.
	_, _ = b.lock.TryLock()
	return b, nil
}

// lockFolder keeps other builds from changing a folder. Windows and NFS lock no folders, and do without.
func lockFolder(ctx context.Context, dir string) *flock.Flock {
	lock := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	_, _ = lock.TryLockContext(ctx, 20*time.Millisecond)
	return lock
}

// Path returns where a file waits until Commit.
func (b *Batch) Path(name string) string { return filepath.Join(b.stage, name) }

// Close drops what has not been committed.
func (b *Batch) Close() {
	// The next build sweeps what stays.
	_ = b.lock.Close()
	if _, err := os.Stat(b.Path(journalFile)); err != nil {
		_ = os.RemoveAll(b.stage)
	}
}

// Commit moves the files into the folder, and removes those of the same sets that an earlier image has left.
func (b *Batch) Commit(ctx context.Context) error {
	defer lockFolder(ctx, b.dir).Close()
	if err := cmp.Or(ctx.Err(), b.sweep(ctx)); err != nil {
		return err
	}
	if err := b.writeJournal(); err != nil {
		return err
	}
	return b.finish(ctx, b.stage)
}

func (b *Batch) writeJournal() error {
	old, err := readSums(b.dir)
	if err != nil {
		return err
	}
	for name := range b.Sums {
		if info, err := os.Lstat(filepath.Join(b.dir, name)); err == nil && info.IsDir() {
			return fmt.Errorf("cannot write %s: it is a folder", filepath.Join(b.dir, name))
		}
	}
	j := journal{New: b.Sums, Stale: Sums{}}
	for _, set := range b.sets {
		for _, name := range set.Names {
			if old[set.Mark] != b.Sums[set.Mark] && old[name] != "" && b.Sums[name] == "" {
				j.Stale[name] = old[name]
			}
		}
	}
	return WriteFile(b.Path(journalFile), func(out *os.File) error { return json.NewEncoder(out).Encode(j) })
}

// sweep finishes or removes the stages of builds that no longer run, and removes loose parts of the batch's sets.
func (b *Batch) sweep(ctx context.Context) error {
	entries, err := os.ReadDir(b.dir)
	for _, e := range entries {
		path := filepath.Join(b.dir, e.Name())
		if m := loosePart.FindStringSubmatch(e.Name()); m != nil && e.Type().IsRegular() {
			owns := func(set Set) bool { return m[1] == set.Mark || slices.Contains(set.Names, m[1]) }
			if slices.ContainsFunc(b.sets, owns) {
				_ = os.Remove(path) // what stays only takes room
			}
		} else if stageName.MatchString(e.Name()) && e.IsDir() && path != filepath.Clean(b.stage) && isAbandoned(path) {
			if err := b.finish(ctx, path); err != nil {
				return err
			}
			_ = os.RemoveAll(path)
		}
	}
	return err
}

func isAbandoned(stage string) bool {
	lock := flock.New(filepath.Join(stage, stageLock))
	defer lock.Close()
	free, _ := lock.TryLock()
	return free
}

// finish carries out a stage's journal, if it has one, from wherever an earlier try has stopped.
func (b *Batch) finish(ctx context.Context, stage string) error {
	text, err := os.ReadFile(filepath.Join(stage, journalFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var j journal
	if err := cmp.Or(err, json.Unmarshal(text, &j)); err != nil {
		return fmt.Errorf("cannot finish the build in %s: %w; remove that folder", stage, err)
	}
	sums, err := readSums(b.dir)
	if err != nil {
		return err
	}
	maps.DeleteFunc(sums, func(name, _ string) bool { return j.Stale[name] != "" })
	maps.Copy(sums, j.New)
	if err := WriteFile(filepath.Join(stage, sumsFile), func(out *os.File) error {
		_, err := out.Write(sums.text())
		return err
	}); err != nil {
		return err
	}
	for _, name := range append(slices.Sorted(maps.Keys(j.New)), sumsFile) {
		staged, final := filepath.Join(stage, name), filepath.Join(b.dir, name)
		// With a second name, an old image's blocks are freed afterwards, and the renames take no time.
		_ = os.Link(final, staged+".old")
		if err := os.Rename(staged, final); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%w; the next build finishes this one", err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(j.Stale)) {
		if err := b.removeStale(ctx, name, j.Stale[name]); err != nil {
			return err
		}
	}
	return os.Remove(filepath.Join(stage, journalFile))
}

// removeStale keeps a file that has changed since it was built: it may be the disk of a VM.
func (b *Batch) removeStale(ctx context.Context, name, sum string) error {
	path, now := filepath.Join(b.dir, name), Sums{}
	info, err := os.Lstat(path)
	if err != nil {
		return nil
	}
	if !info.Mode().IsRegular() || now.Add(context.WithoutCancel(ctx), path) != nil || now[name] != sum {
		b.report.Warnf("%s is not of this build, and stays because it is not as kiln wrote it", path)
		return nil
	}
	b.report.Printf("removing %s, which is of an earlier build", path)
	return os.Remove(path)
}
