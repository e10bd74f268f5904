package tree

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func file(name, text, origin string) Entry { return File(name, 0o644, Text(text), origin) }

func merged(t *testing.T) *Tree {
	t.Helper()
	tr := New()
	err := tr.Add(file("/usr/bin/sh", "dash", "first"), Symlink("/bin", "usr/bin", "first"),
		Symlink("/etc/up", "../../../usr", "first"), Symlink("/etc/abs", "/bin/sh", "first"),
		Symlink("/loop", "loop", "first"))
	if err != nil {
		t.Fatal(err)
	}
	return tr
}

func paths(entries []Entry) string {
	var names []string
	for _, e := range entries {
		names = append(names, e.Path)
	}
	return strings.Join(names, " ")
}

func TestLinksResolveInsideTheTree(t *testing.T) {
	tr := merged(t)
	for _, name := range []string{"/bin/sh", "bin/sh", "/etc/abs", "/etc/up/bin/sh", "/../bin//sh", "/bin/../bin/sh"} {
		if data, err := tr.ReadFile(name); err != nil || string(data) != "dash" {
			t.Errorf("%s: %q, %v", name, data, err)
		}
	}
	for _, name := range []string{"/loop", "/loop/x", "/usr", "/bin/none"} {
		if _, err := tr.ReadFile(name); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: %v", name, err)
		}
	}
	if e, _ := tr.Lstat("/etc/abs"); !e.IsLink() {
		t.Error("Lstat followed the last link")
	}
}

func TestAddRefusesADifferentClaim(t *testing.T) {
	for name, c := range map[string]struct {
		entry   Entry
		refused bool
	}{
		"same file through a link": {file("/bin/sh", "dash", "second"), false},
		"folder on a link to one":  {Dir("/bin", 0o755, "second"), false},
		"other bytes":              {file("/bin/sh", "bash", "second"), true},
		"other mode":               {File("/bin/sh", 0o755, Text("dash"), "second"), true},
		"other target":             {Symlink("/bin", "sbin", "second"), true},
		"folder on a file":         {Dir("/bin/sh", 0o755, "second"), true},
		"file below a file":        {file("/bin/sh/a/b", "", "second"), true},
		"file on a parent folder":  {file("/usr", "", "second"), true},
	} {
		tr := merged(t)
		before := paths(tr.Under("/"))
		err := tr.Add(c.entry)
		if (err != nil) != c.refused || err != nil &&
			(!strings.Contains(err.Error(), "first") || !strings.Contains(err.Error(), "second")) {
			t.Errorf("%s: %v", name, err)
		}
		if after := paths(tr.Under("/")); after != before {
			t.Errorf("%s changed the tree to %s", name, after)
		}
	}
}

func TestAFolderGivesItsModeToOneMadeAsAParent(t *testing.T) {
	tr := merged(t)
	if err := tr.Add(Dir("/etc", 0o700, "second"), Dir("/etc", 0o711, "third")); err != nil {
		t.Fatal(err)
	}
	if e, _ := tr.Stat("/etc"); e.Mode.Perm() != 0o700 {
		t.Errorf("mode %v", e.Mode)
	}
}

func TestPutAndRemove(t *testing.T) {
	tr := merged(t)
	if err := tr.Put(Dir("/usr", 0o700, ""), file("/etc", "", ""), file("/usr/binary", "", "")); err != nil {
		t.Fatal(err)
	}
	tr.Remove("/bin")
	if got := paths(tr.Under("/")); got != "/etc /loop /usr /usr/bin /usr/bin/sh /usr/binary" {
		t.Error(got)
	}
	tr.Remove("/usr/bin")
	if got := paths(tr.Under("/usr")); got != "/usr/binary" {
		t.Error(got)
	}
}

func TestSectionOfAHostFile(t *testing.T) {
	host := filepath.Join(t.TempDir(), "archive")
	if err := os.WriteFile(host, []byte("0123456789"), 0o600); err != nil {
		t.Fatal(err)
	}
	if data, err := Section(host, 2, 3).ReadAll(); err != nil || string(data) != "234" {
		t.Errorf("%q, %v", data, err)
	}
	if _, err := Section(host, 8, 3).ReadAll(); err == nil {
		t.Error("read past the end of a file that has shrunk")
	}
}
