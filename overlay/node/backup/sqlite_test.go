//go:build linux

package backup

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func sqlite(t *testing.T, path, script string) string {
	t.Helper()
	out, err := exec.Command("sqlite3", path, script).CombinedOutput()
	if err != nil {
		t.Fatalf("sqlite3: %v: %s", err, out)
	}
	return strings.TrimSpace(string(out))
}

// Each transaction moves a unit between two pages that lie far apart, so a torn copy has a wrong sum.
func TestCopiesOfABusySQLiteAreConsistent(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	sqlite(t, path, `PRAGMA journal_mode=WAL; CREATE TABLE t (id INTEGER PRIMARY KEY, n, pad);
		INSERT INTO t SELECT value, 0, randomblob(3000) FROM generate_series(0, 499)`)
	writer := exec.Command("sqlite3", path)
	var complaints strings.Builder
	writer.Stderr = &complaints
	input := must(writer.StdinPipe())
	check(t, writer.Start())
	go func() {
		_, err := io.WriteString(input, ".timeout 30000\nPRAGMA synchronous=OFF; PRAGMA wal_autocheckpoint=20;\n")
		for i := 0; err == nil; i++ {
			more := []string{"PRAGMA wal_checkpoint(FULL);", "PRAGMA wal_checkpoint(TRUNCATE);", ""}[min(i%50, 2)]
			_, err = fmt.Fprintf(input, "BEGIN; UPDATE t SET n=n+1 WHERE id=%d; UPDATE t SET n=n-1 WHERE id=%d; COMMIT; %s\n",
				i*7%250, 250+i*13%250, more)
		}
	}()
	seen := map[string]bool{}
	for try := 0; len(seen) < 25 && try < 1000; try++ {
		copied := filepath.Join(t.TempDir(), "copy.db")
		database, log := must(os.Create(copied)), must(os.Create(copied+"-wal"))
		check(t, copySQLite(t.Context(), path, database, log), database.Close(), log.Close())
		got := sqlite(t, copied, "PRAGMA integrity_check; SELECT sum(n), sum(abs(n)) FROM t")
		if seen[got] = true; !strings.HasPrefix(got, "ok\n0|") {
			t.Errorf("a copy holds %q", got)
		}
	}
	check(t, input.Close())
	_ = writer.Wait() // its last statement may be cut
	if len(seen) < 25 || strings.Contains(complaints.String(), "locked") {
		t.Errorf("the writer was held up: %d states, %s", len(seen), &complaints)
	}
}
