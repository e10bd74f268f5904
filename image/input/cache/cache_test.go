package cache

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"
)

// TestMain doubles as another build, which stays halfway through an entry until its input ends.
func TestMain(m *testing.M) {
	dir := os.Getenv("KILN_TEST_OTHER_BUILD")
	if dir == "" {
		m.Run()
		return
	}
	_, err := (&Cache{dir: dir}).Derive(context.Background(), "kind", 1, func(dir string) error {
		err := fillWith("theirs")(dir)
		fmt.Println("halfway")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return err
	})
	if err != nil {
		panic(err)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *Cache {
	t.Helper()
	c, err := Open(dir)
	check(t, err)
	return c
}

func fillWith(name string) func(string) error {
	return func(dir string) error { return os.WriteFile(filepath.Join(dir, name), nil, 0o444) }
}

func startOtherBuild(t *testing.T, c *Cache) (cmd *exec.Cmd, finish io.Closer) {
	t.Helper()
	cmd = exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), "KILN_TEST_OTHER_BUILD="+c.dir)
	in, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, errors.Join(err, cmd.Start()))
	_, err = bufio.NewReader(out).ReadString('\n')
	check(t, err)
	return cmd, in
}

func wantEntry(t *testing.T, c *Cache, want string) {
	t.Helper()
	dir, err := c.Derive(t.Context(), "kind", 1, fillWith("ours"))
	check(t, err)
	if files, _ := os.ReadDir(dir); len(files) != 1 || files[0].Name() != want {
		t.Errorf("the entry holds %v, want %s", files, want)
	}
}

func parts(c *Cache) []string {
	found, _ := filepath.Glob(filepath.Join(c.dir, "*", "*.part*"))
	return found
}

func TestTwoBuildsShareAnEntry(t *testing.T) {
	dir := t.TempDir()
	other, finish := startOtherBuild(t, open(t, dir))
	c := open(t, dir)
	if _, made := c.Derived("kind", 1); made || len(parts(c)) != 1 {
		t.Fatalf("half an entry counts as made, or was swept: %v", parts(c))
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := c.Derive(ctx, "kind", 1, fillWith("ours")); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("it did not wait: %v", err)
	}
	check(t, finish.Close())
	wantEntry(t, c, "theirs")
	check(t, other.Wait())
}

func TestAKilledBuildLeavesNothingThatCounts(t *testing.T) {
	for _, reopen := range []bool{false, true} {
		dir := t.TempDir()
		c := open(t, dir)
		other, _ := startOtherBuild(t, c)
		check(t, other.Process.Kill())
		_ = other.Wait() // reports the signal
		if reopen && len(parts(open(t, dir))) > 0 {
			t.Errorf("%v is not swept", parts(c))
		}
		wantEntry(t, c, "ours")
	}
}

func TestOnlyAbandonedDownloadsAreSwept(t *testing.T) {
	dir := t.TempDir()
	blobs := filepath.Join(open(t, dir).dir, "blobs")
	long := time.Now().Add(-2 * abandonedAfter)
	check(t, errors.Join(fillWith(".part-old")(blobs), fillWith(".part-live")(blobs),
		os.Chtimes(filepath.Join(blobs, ".part-old"), long, long)))
	if left := parts(open(t, dir)); len(left) != 1 || !strings.HasSuffix(left[0], "live") {
		t.Errorf("%v are left", left)
	}
}

func TestFailuresKeepNothing(t *testing.T) {
	c := open(t, t.TempDir())
	cut := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrClosedPipe))
	if _, err := c.Put(cut, ""); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("a cut stream gives %v", err)
	}
	_, err := c.Put(strings.NewReader("x"), "00")
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte("x")))
	if err == nil || !strings.Contains(err.Error(), sum+", not the expected 00") {
		t.Errorf("a wrong hash gives %v", err)
	} else if _, kept := c.Get(sum); kept {
		t.Error("the wrong bytes are kept")
	}
	_, err = c.Derive(t.Context(), "kind", 1, func(dir string) error {
		return errors.Join(fillWith("half")(dir), &os.PathError{Op: "write", Path: dir, Err: syscall.ENOSPC})
	})
	if !errors.Is(err, syscall.ENOSPC) || !strings.Contains(err.Error(), "set KILN_CACHE") || len(parts(c)) > 0 {
		t.Errorf("a full disk gives %v, and leaves %v", err, parts(c))
	}
	wantEntry(t, c, "ours")
}
