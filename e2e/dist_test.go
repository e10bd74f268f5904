//go:build e2e

package e2e

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"kiln/e2e/registrytest"
)

const (
	distSpec = `name: edge
k3s: {source: build}
signing: {publicKeys: [kiln.pub]}
files: files
config: defaults.yaml
`
	distImage = "dist/edge-vm-amd64.img"
)

// enterProject moves to a folder that kiln init has made, with a spec that names a file and a config.
func enterProject(t *testing.T) {
	t.Chdir(folder(t, map[string]string{"files/etc/motd": "one\n", "defaults.yaml": "timezone: Europe/Berlin\n"}))
	kiln(t, "init")
	putFile(t, "kiln.yaml", distSpec)
}

func putFile(t *testing.T, file, text string) {
	t.Helper()
	check(t, os.WriteFile(file, []byte(text), 0o644))
}

func kilnRefuses(t *testing.T, want string, args ...string) {
	t.Helper()
	checkOneError(t, exec.Command(kilnProgram(), args...), want)
}

// cutBuild sends a signal to a build once it has printed a line with the given text.
func cutBuild(t *testing.T, signal os.Signal, at string, args ...string) {
	t.Helper()
	cmd := exec.Command(kilnProgram(), append([]string{"build"}, args...)...)
	progress, err := cmd.StderrPipe()
	check(t, err)
	check(t, cmd.Start())
	sent := false
	for lines := bufio.NewScanner(progress); lines.Scan(); {
		if !sent && strings.Contains(lines.Text(), at) {
			sent = cmd.Process.Signal(signal) == nil
		}
	}
	if err := cmd.Wait(); err == nil || !sent {
		t.Fatalf("the build was not cut at %q: %v", at, err)
	}
}

func wantInDist(t *testing.T, extensions ...string) {
	t.Helper()
	want := "SHA256SUMS\nedge-vm-amd64" + strings.Join(extensions, "\nedge-vm-amd64") + "\n"
	if got := command(t, "env", "LC_ALL=C", "ls", "-A", "dist"); got != want {
		t.Errorf("dist holds\n%swant\n%s", got, want)
	}
	got := command(t, "env", "-C", "dist", "sha256sum", "-c", "SHA256SUMS")
	if strings.Count(got, "OK") != len(extensions) {
		t.Errorf("sha256sum says\n%s", got)
	}
}

func TestDistIsWhatTheSpecSays(t *testing.T) {
	enterProject(t)
	registry := registrytest.Start(t).Host + "/os/edge"
	kilnRefuses(t, "out of date", "lock", "--check")
	kiln(t, "build", "--format", "raw,update")
	kiln(t, "lock", "--check")
	command(t, "cp", "dist/edge-vm-amd64.update", "first.update")

	t.Run("signing key", func(t *testing.T) {
		command(t, "cp", "kiln.key", "files/etc/notes")
		defer os.Remove("files/etc/notes")
		kilnRefuses(t, "/etc/notes (from files) holds the signing key", "build")
	})
	t.Run("damaged image", func(t *testing.T) {
		command(t, "cp", distImage, "bad.img")
		command(t, "sh", "-c", "printf XXXXXXXX | dd of=bad.img bs=1 seek=650M conv=notrunc && truncate -s 12G disk")
		kilnRefuses(t, "the root does not match its hash", "flash", "bad.img", "disk", "--yes")
		kilnRefuses(t, "the root does not match its hash", "push", registry, "bad.img")
		check(t, holds("0\t")(command(t, "du", "disk")[:2], nil))
	})
	t.Run("stale image", func(t *testing.T) {
		putFile(t, "files/etc/motd", "two\n")
		putFile(t, "defaults.yaml", "timezone: Asia/Tokyo\n")
		kilnRefuses(t, "has changed since this was built", "push", registry)
	})
	t.Run("cut builds", func(t *testing.T) {
		cutBuild(t, syscall.SIGKILL, "writing the disk")
		cutBuild(t, syscall.SIGHUP, "writing the disk")
		cutBuild(t, syscall.SIGINT, ".img.xz", "--format", "raw,raw.xz")
		wantInDist(t, ".img", ".spdx.json", ".update")
	})
	t.Run("next version", func(t *testing.T) {
		kiln(t, "build", "--locked", "--version", "v2.0.0")
		wantInDist(t, ".img", ".spdx.json")
		kilnRefuses(t, "this is edge 2.0.0", "push", registry)
		check(t, holds(":2.0.0@sha256:")(kiln(t, "push", "--version", "2.0.0", registry), nil))
		diff := kiln(t, "diff", "first.update", distImage)
		for _, want := range []string{"0.1.0 -> 2.0.0", "Europe/Berlin -> Asia/Tokyo", "/etc/motd"} {
			check(t, holds(want)(diff, nil))
		}
		t.Log(diff)
	})
}
