package fetch

import (
	"strings"
	"syscall"
	"testing"
)

// A limit on file size stands in for a full disk, which only root could set up.
func TestFullDisk(t *testing.T) {
	client, cached := newClient(t)
	url, calls := serve(t, text(strings.Repeat("x", 2<<20)))
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1 << 20, Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	_, err := client.LimitedBlob(t.Context(), url, "", 1<<30)
	if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit); err != nil {
		t.Fatal(err)
	}
	if err == nil || !strings.Contains(err.Error(), "make room there, or set KILN_CACHE") || calls.Load() != 1 ||
		cached() != 0 {
		t.Errorf("got %v after %d calls, with %d files in the cache", err, calls.Load(), cached())
	}
}
