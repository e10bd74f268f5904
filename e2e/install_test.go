//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Each way installs the last commit from a clone, which is deleted before the build.
func TestInstalledKilnBuildsBothArchitectures(t *testing.T) {
	top, err := filepath.Abs("..")
	check(t, err)
	s := &site{t: t, dir: folder(t, map[string]string{
		"kiln.yaml": "name: edge\nboards: [vm-amd64, vm-arm64]\n" +
			"k3s: {source: file, path: 'k3s-{arch}', version: " + officialVersion + "}\n",
	})}
	for _, s.board = range []string{"vm-amd64", "vm-arm64"} {
		s.program("k3s-"+s.arch(), sleeps)
	}
	sums := func(t *testing.T, program, path string) string {
		out := t.TempDir()
		command(t, "env", "PATH="+path, program, "build", "--locked", "-f", s.spec(), "-o", out)
		return command(t, "cat", filepath.Join(out, "SHA256SUMS"))
	}
	kiln(t, "lock", "-f", s.spec())
	want := sums(t, kilnProgram(), os.Getenv("PATH"))
	if strings.Count(want, ".img\n") != 2 {
		t.Fatalf("the build wrote\n%s", want)
	}

	commit := command(t, "git", "rev-parse", "HEAD")[:12]
	for _, c := range []struct{ name, script, path string }{
		{"go install", `GOBIN=$1/usr/bin go install ./cmd/kiln`, os.Getenv("PATH")},
		{"make install", `make install PREFIX=$1/usr`, os.Getenv("PATH")},
		{"archive without Go", `make dist && mkdir $1/usr && tar -xf dist/*.tar.gz -C $1/usr --strip-components=1`, ""},
		{"deb without Go", `make dist && dpkg-deb -x dist/*.deb $1`, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			clone, target := t.TempDir(), t.TempDir()
			command(t, "git", "clone", "-q", "file://"+top, clone)
			command(t, "env", "-C", clone, "sh", "-ec", c.script, "sh", target)
			check(t, os.RemoveAll(clone))
			program := filepath.Join(target, "usr/bin/kiln")
			check(t, holds(commit)(tryCommand(program, "version")))
			if got := sums(t, program, c.path); got != want {
				t.Errorf("got the sums\n%swant\n%s", got, want)
			}
		})
	}
}

func TestKilnCompilesForMacOSAndWindows(t *testing.T) {
	for _, platform := range []string{"GOOS=darwin GOARCH=arm64", "GOOS=windows GOARCH=amd64"} {
		command(t, "sh", "-c", platform+" go build -o /dev/null ../cmd/kiln")
	}
}
