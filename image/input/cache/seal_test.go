package cache

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestDamageIsNoticedAndUseIsRecorded(t *testing.T) {
	home, made := t.TempDir(), 0
	var file string
	var blob Blob
	build := func() *Cache {
		t.Helper()
		c, err := Open(home)
		if err != nil {
			t.Fatal(err)
		}
		dir, err := c.Derive(t.Context(), "go", "inputs", func(dir string) error {
			made++
			return os.WriteFile(filepath.Join(dir, "program"), []byte("right"), 0o644)
		})
		if _, ok := c.Get(blob.SHA256); !ok && err == nil {
			made++
			blob, err = c.Put(strings.NewReader("right"), "")
		}
		if file = filepath.Join(dir, "program"); err != nil {
			t.Fatal(err)
		}
		return c
	}
	build()
	if err := errors.Join(os.WriteFile(file, []byte("wrong"), 0o644),
		os.WriteFile(blob.Path, []byte("wrong"), 0o644)); err != nil {
		t.Fatal(err)
	}
	build()
	old := time.Now().Add(-time.Hour)
	if err := errors.Join(os.Chtimes(blob.Path, old, old),
		os.Chtimes(filepath.Dir(file)+sealSuffix, old, old)); err != nil {
		t.Fatal(err)
	}
	entries, err := build().Entries()
	if text, _ := os.ReadFile(file); err != nil || made != 4 || string(text) != "right" || len(entries) != 2 {
		t.Fatalf("%d entries were made, the file holds %q, and the cache %v (%v)", made, text, entries, err)
	}
	for _, e := range entries {
		if err := e.Remove(); err != nil || e.Size != 5 || !e.Used.After(old.Add(time.Minute)) {
			t.Errorf("%+v: %v", e, err)
		}
	}
	if build(); made != 6 {
		t.Errorf("after a prune, %d entries were made again", made-4)
	}
}

func TestAnEntryCountsOnlyWithItsSum(t *testing.T) {
	// This is the seal of the entry below as format 1 has it. Another would have every user compile k3s again.
	const sealed = "9245c650"
	for _, c := range []struct {
		name, content, seal string
		made                bool
	}{
		{"sealed", "right", sealed, false},
		{"no sum", "wrong", "absent", true},
		{"empty sum", "wrong", "", true},
		{"half a sum", "right", sealed[:4], true},
	} {
		cache, err := Open(t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		dir, _ := cache.folder("go", "inputs")
		err = errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, "program"), []byte(c.content), 0o644))
		if c.seal != "absent" {
			err = errors.Join(err, os.WriteFile(dir+sealSuffix, []byte(c.seal), 0o644))
		}
		made := false
		_, deriveErr := cache.Derive(t.Context(), "go", "inputs", func(dir string) error {
			made = true
			return os.WriteFile(filepath.Join(dir, "program"), []byte("right"), 0o644)
		})
		seal, _ := os.ReadFile(dir + sealSuffix)
		if err := errors.Join(err, deriveErr); err != nil || made != c.made || string(seal) != sealed {
			t.Errorf("%s: made again is %t, and the seal %q (%v)", c.name, made, seal, err)
		}
	}
}
