//go:build e2e

// Package e2e builds real images with the kiln command and boots them.
package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// shared is the folder for what all tests use: the kiln command and the quick start's images.
var shared string

func TestMain(m *testing.M) {
	if err := setUp(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(shared)
	m.Run()
}

func setUp() (err error) {
	if shared, err = os.MkdirTemp("", "kiln-e2e-"); err != nil {
		return err
	}
	build := exec.Command("go", "build", "-ldflags", "-s -w", "-o", kilnProgram(), "../cmd/kiln")
	build.Stderr = os.Stderr
	return build.Run()
}

func kilnProgram() string { return filepath.Join(shared, "kiln") }

// tryCommand runs a program on the host and returns its standard output.
func tryCommand(name string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(name, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s%s", filepath.Base(name), strings.Join(args, " "), err, out, &stderr)
	}
	return string(out), err
}

// command is tryCommand for a program that must succeed.
func command(t testing.TB, name string, args ...string) string {
	t.Helper()
	out, err := tryCommand(name, args...)
	check(t, err)
	return out
}

func kiln(t testing.TB, args ...string) string {
	t.Helper()
	return command(t, kilnProgram(), args...)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// folder makes a folder that holds the given files.
func folder(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	writeFiles(t, dir, files)
	return dir
}

// tempFile makes one file in a folder of its own.
func tempFile(t testing.TB, name, text string) string {
	t.Helper()
	return filepath.Join(folder(t, map[string]string{name: text}), name)
}

func writeFiles(t testing.TB, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
}

// build builds the spec kiln.yaml among the given files for one board, and returns the raw image.
func build(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := folder(t, files)
	kiln(t, "build", "-f", filepath.Join(dir, "kiln.yaml"), "-o", dir)
	images, _ := filepath.Glob(filepath.Join(dir, "*.img"))
	if len(images) != 1 {
		t.Fatalf("the build wrote the images %q, want one", images)
	}
	return images[0]
}

// quickstart returns the quick start's raw image for a board. Tests share it, so they must not change it.
func quickstart(t testing.TB, board string) string {
	t.Helper()
	return quickstartAs(t, board, "raw", ".img")
}

func quickstartAs(t testing.TB, board, format, extension string) string {
	t.Helper()
	// A build removes the files of other formats from its folder.
	dir := filepath.Join(shared, format)
	image := filepath.Join(dir, "quickstart-"+board+extension)
	if _, err := os.Stat(image); err != nil {
		kiln(t, "build", "-f", "../examples/quickstart/kiln.yaml", "--board", board, "--format", format, "-o", dir)
	}
	return image
}

// extractRoot unpacks an image's root with outside tools.
func extractRoot(t testing.TB, image string) string {
	t.Helper()
	root := filepath.Join(t.TempDir(), "root")
	command(t, "../scripts/extract-root", image, root)
	return root
}
