//go:build linux

package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"kiln/internal/store"
	"kiln/internal/wait"
)

// SQLite's locks are ranges of bytes, and part of its file format.
var (
	// readerLock, on the database, keeps the last connection from folding the log into it as it closes.
	readerLock = unix.Flock_t{Type: unix.F_RDLCK, Start: 1<<30 + 2, Len: 510}
	// checkpointLock, on the log's index, makes each checkpoint give up at once. No write waits for it.
	checkpointLock = unix.Flock_t{Type: unix.F_WRLCK, Start: 121, Len: 1}
)

const logHeaderSize = 32

// copySQLite copies a database in WAL mode, and its log, while others write. Only a checkpoint changes
// the database, so with those held off all writes go to the log. Its frames carry running checksums,
// and SQLite opens the copy at the last whole transaction, as after a power cut.
func copySQLite(ctx context.Context, path string, database, log *os.File) error {
	source, err := openLocked(ctx, path, os.O_RDONLY, readerLock)
	if err != nil {
		return err
	}
	defer source.Close()
	index, err := openLocked(ctx, path+"-shm", os.O_RDWR|os.O_CREATE, checkpointLock)
	if err != nil {
		return err
	}
	defer index.Close()
	if _, err := io.Copy(database, source); err != nil {
		return err
	}
	// A writer starts a log over once all of it is in the database, with a new header first. A part of
	// the old log would undo later pages. Without another checkpoint, that can happen only once.
	for range 3 {
		if whole, err := copyLog(path+"-wal", log); whole || err != nil {
			return err
		}
	}
	return fmt.Errorf("the log of %s keeps starting over; try again", path)
}

// copyLog reports whether the log has the same header after the copy as in it.
func copyLog(path string, to *os.File) (whole bool, _ error) {
	source, err := os.Open(path)
	if err != nil {
		return true, store.UnlessMissing(err)
	}
	defer source.Close()
	info, err := source.Stat()
	if err := errors.Join(err, to.Truncate(0)); err != nil {
		return false, err
	}
	if _, err := io.Copy(io.NewOffsetWriter(to, 0), io.LimitReader(source, info.Size())); err != nil {
		return false, err
	}
	copied, err := io.ReadAll(io.NewSectionReader(to, 0, logHeaderSize))
	now, nowErr := io.ReadAll(io.NewSectionReader(source, 0, logHeaderSize))
	return bytes.Equal(copied, now), errors.Join(err, nowErr)
}

// openLocked returns a file that holds the lock until it is closed.
func openLocked(ctx context.Context, path string, flag int, lock unix.Flock_t) (*os.File, error) {
	file, err := os.OpenFile(path, flag, 0o600)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for {
		err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock)
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, unix.EAGAIN) || ctx.Err() != nil {
			return nil, errors.Join(fmt.Errorf("cannot lock %s: %w", path, err), file.Close())
		}
		wait.Sleep(ctx, 5*time.Millisecond)
	}
}
