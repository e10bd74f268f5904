package seed

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestXorrisoReadsBothVolumes(t *testing.T) {
	files := map[string][]byte{
		"user-data": bytes.Repeat([]byte("# a line\n"), 700), "meta-data": {},
		"network-config": []byte("version: 2\n"),
	}
	iso := filepath.Join(t.TempDir(), "seed.iso")
	if err := WriteDrive(iso, files); err != nil {
		t.Fatal(err)
	}
	for _, view := range []string{"norock", "nojoliet"} {
		dir := t.TempDir()
		out, err := exec.Command("xorriso", "-return_with", "WARNING", "32", "-read_fs", view, "-ecma119_map", "lowercase",
			"-osirrox", "on", "-indev", iso, "-extract", "/", dir, "-pvd_info").CombinedOutput()
		if err != nil || !bytes.Contains(out, []byte("Volume Id    : cidata")) {
			t.Fatalf("xorriso, %s: %v\n%s", view, err, out)
		}
		if err := os.Chmod(dir, 0o755); err != nil {
			t.Fatal(err)
		}
		for name, want := range files {
			if got, err := os.ReadFile(filepath.Join(dir, name)); err != nil || !bytes.Equal(got, want) {
				t.Errorf("%s: %s has %d bytes, want %d: %v", view, name, len(got), len(want), err)
			}
		}
	}
	if info, err := os.Stat(iso); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("others can read the drive: %v, %v", info, err)
	}
}

func TestTheLargestFolderFitsItsBlock(t *testing.T) {
	files, name := map[string][]byte{}, ""
	for i := range maxFiles {
		name = strings.Repeat(string(rune('a'+i)), 28)
		files[name] = nil
	}
	iso := filepath.Join(t.TempDir(), "seed.iso")
	if err := WriteDrive(iso, files); err != nil {
		t.Fatal(err)
	}
	out, err := exec.Command("xorriso", "-indev", iso, "-ls", "/").CombinedOutput()
	if err != nil || !strings.Contains(string(out), name) {
		t.Errorf("the last file is not listed: %v\n%s", err, out)
	}
}

func TestOddNamesAreRefused(t *testing.T) {
	for _, name := range []string{"", "a/b", "..", "User-Data", strings.Repeat("a", 29)} {
		if _, err := encode(map[string][]byte{name: nil}); err == nil {
			t.Errorf("%q was taken", name)
		}
	}
}
