package format

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// stage starts a batch in the working folder, with the given content in the mark and the named formats of a stem.
func stage(t *testing.T, stem, content string, extensions ...string) *Batch {
	t.Helper()
	set := Set{Mark: stem + ".sbom", Names: []string{stem + ".img", stem + ".xz", stem + ".qcow2", stem + ".iso"}}
	b, err := StartBatch(t.Context(), ".", []Set{set}, nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, extension := range append(extensions, ".sbom") {
		path := b.Path(stem + extension)
		must(t, os.WriteFile(path, []byte(content), 0o644), b.Add(t.Context(), path))
	}
	return b
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func commit(t *testing.T, b *Batch) {
	t.Helper()
	defer b.Close()
	must(t, b.Commit(t.Context()))
}

// wantFolder checks each file's content, and which files sha256sum vouches for.
func wantFolder(t *testing.T, files, summed string) {
	t.Helper()
	entries, _ := os.ReadDir(".")
	var got []string
	for _, e := range entries {
		if content, _ := os.ReadFile(e.Name()); e.Name() != sumsFile {
			got = append(got, e.Name()+"="+string(content))
		}
	}
	if strings.Join(got, " ") != files {
		t.Errorf("the folder holds %q, want %q", got, files)
	}
	verdicts := string(run(t, "sha256sum", "--strict", "-c", sumsFile))
	if got := strings.ReplaceAll(verdicts, ": OK\n", " "); got != summed+" " {
		t.Errorf("sha256sum passes %q, want %q", got, summed)
	}
}

func TestOnlyAnImagesOwnStaleFilesGo(t *testing.T) {
	t.Chdir(t.TempDir())
	commit(t, stage(t, "a", "1", ".img", ".qcow2"))
	commit(t, stage(t, "a", "1", ".xz"))
	commit(t, stage(t, "a-b", "1", ".img", ".xz"))
	must(t, os.Remove("a-b.xz"))
	commit(t, stage(t, "a", "1"))
	wantFolder(t, "a-b.img=1 a-b.sbom=1 a.img=1 a.qcow2=1 a.sbom=1 a.xz=1", "a-b.img a-b.sbom a.img a.qcow2 a.sbom a.xz")

	for name := range strings.FieldsSeq("a.qcow2 a.iso a.img.part .a.img.part-1 ..a.img.7.part-1 .notes.part-1") {
		must(t, os.WriteFile(name, []byte("x"), 0o644))
	}
	commit(t, stage(t, "a", "2", ".img"))
	wantFolder(t, ".notes.part-1=x a-b.img=1 a-b.sbom=1 a.img=2 a.img.part=x a.iso=x a.qcow2=x a.sbom=2",
		"a-b.img a-b.sbom a.img a.sbom")
}

func TestABatchCountsWholeOrNotAtAll(t *testing.T) {
	t.Chdir(t.TempDir())
	commit(t, stage(t, "a", "1", ".img", ".xz"))
	const first, firstSums = "a.img=1 a.sbom=1 a.xz=1", "a.img a.sbom a.xz"

	interrupted, cancel := context.WithCancel(t.Context())
	cancel()
	b := stage(t, "a", "2", ".img")
	if err := b.Commit(interrupted); err == nil {
		t.Error("an interrupted batch was committed")
	}
	b.Close()
	wantFolder(t, first, firstSums)

	// The end of a process releases its lock, and nothing more.
	must(t, stage(t, "a", "2", ".img").lock.Close())
	stage(t, "b", "1").Close()
	wantFolder(t, first, firstSums)

	b = stage(t, "a", "2", ".img")
	must(t, b.writeJournal(), os.Rename(b.Path("a.img"), "a.img"), b.lock.Close())
	stage(t, "b", "1").Close()
	wantFolder(t, "a.img=2 a.sbom=2", "a.img a.sbom")
}

func TestBuildsShareAFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	running := stage(t, "a", "2", ".img")
	commit(t, stage(t, "a", "1", ".xz"))
	commit(t, stage(t, "b", "1", ".img"))
	if stages, _ := filepath.Glob(stagePrefix + "*"); len(stages) != 1 {
		t.Errorf("the stages are %q, want that of the running build", stages)
	}
	commit(t, running)
	wantFolder(t, "a.img=2 a.sbom=2 b.img=1 b.sbom=1", "a.img a.sbom b.img b.sbom")
}
