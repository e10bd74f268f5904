//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"kiln/cluster/vm"
)

var partitionBounds = regexp.MustCompile(`First sector: (\d+)[^\n]*\n[^\n]*\nPartition size: (\d+)`)

// partition copies a partition of a raw disk to a file, from where sgdisk says that it is.
func partition(t *testing.T, disk string, number int) string {
	t.Helper()
	bounds := partitionBounds.FindStringSubmatch(command(t, "sgdisk", "-i", strconv.Itoa(number), disk))
	if bounds == nil {
		t.Fatalf("%s has no partition %d", disk, number)
	}
	file := filepath.Join(t.TempDir(), "partition")
	command(t, "dd", "if="+disk, "of="+file, "bs=4M", "iflag=skip_bytes,count_bytes", "conv=sparse",
		"skip="+bounds[1]+"b", "count="+bounds[2]+"b")
	return file
}

func sha256sum(t testing.TB, file string) string {
	t.Helper()
	return command(t, "sha256sum", file)[:64]
}

func TestOutsideToolsAcceptTheImage(t *testing.T) {
	image := quickstart(t, "vm-amd64")
	var info struct {
		RootHash string
		RootSize int64
	}
	check(t, json.Unmarshal([]byte(kiln(t, "inspect", "--json", image)), &info))
	check(t, holds("No problems found")(tryCommand("sgdisk", "-v", image)))
	command(t, "fsck.vfat", "-n", partition(t, image, 1))
	command(t, "fsck.vfat", "-n", partition(t, image, 2))
	slot := partition(t, image, 3)
	command(t, "fsck.erofs", "--extract", slot)
	command(t, "veritysetup", "verify", fmt.Sprintf("--hash-offset=%d", info.RootSize), slot, slot, info.RootHash)
}

// The second build has another user, folder, umask, time zone and number of cores, and fills a cache of its own.
func TestAnotherUserBuildsTheSameBytes(t *testing.T) {
	const formats = "raw,raw.zst,qcow2,iso"
	p := newProject(t)
	kiln(t, "build", "-f", p.spec, "-o", p.dir, "--format", formats)
	home, err := os.MkdirTemp("", "kiln-user-")
	check(t, err)
	defer os.RemoveAll(home)
	// Copies of Go's own caches spare compiling each package of k3s again.
	for _, name := range []string{"GOMODCACHE", "GOCACHE"} {
		command(t, "cp", "-r", strings.TrimSpace(command(t, "go", "env", name)), filepath.Join(home, name))
	}
	command(t, "cp", kilnProgram(), p.spec, filepath.Join(p.dir, "kiln.lock"), filepath.Join(p.dir, "hello.yaml"), home)
	command(t, "chown", "-R", "nobody", home)
	command(t, "setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups",
		"env", "-C", home, "-u", "KILN_CACHE", "-u", "XDG_CACHE_HOME", "HOME="+home, "GOPATH="+home,
		"GOMODCACHE="+home+"/GOMODCACHE", "GOCACHE="+home+"/GOCACHE", "TMPDIR="+home,
		"TZ=Asia/Tokyo", "GOMAXPROCS=7", "sh", "-c", "umask 077 && ./kiln build --locked --format "+formats)
	got, want := command(t, "cat", home+"/dist/SHA256SUMS"), command(t, "cat", p.dir+"/SHA256SUMS")
	if got != want || strings.Count(want, "\n") != 5 {
		t.Errorf("another user's build has the sums\n%swant\n%s", got, want)
	}
}

func TestLockFillsTheCacheForAnOfflineBuild(t *testing.T) {
	quickstart(t, "vm-amd64")
	useCacheOf(t, "go")
	p := newProject(t)
	checkOneError(t, exec.Command(kilnProgram(), "build", "-f", p.spec, "-o", p.dir, "--offline"),
		"run kiln lock with a network first")
	check(t, holds("systemd")(kiln(t, "lock", "-f", p.spec), nil))
	command(t, "unshare", "--net", kilnProgram(), "build", "-f", p.spec, "-o", p.dir, "--offline", "--locked")
	if changes := kiln(t, "lock", "-f", p.spec, "--update"); changes != "" {
		t.Errorf("new pins have moved:\n%s", changes)
	}
}

func TestFailedBuildKeepsTheLastImage(t *testing.T) {
	const good = "name: edge\nk3s: {source: build}\ncomponents: [coredns]\n"
	image := build(t, map[string]string{"kiln.yaml": good})
	dir, want := filepath.Dir(image), sha256sum(t, image)
	spec := filepath.Join(dir, "kiln.yaml")
	closed, err := vm.FreePort()
	check(t, err)
	mirror := fmt.Sprintf("http://127.0.0.1:%d/debian", closed)
	mirrors := fmt.Sprintf("mirrors: {debian: %q, debian-security: %[1]q}", mirror)

	for _, c := range []struct{ name, more, want string }{
		{"misspelt key", "pakages: [jq]", `kiln.yaml:4: unknown key "pakages"; did you mean "packages"?`},
		{"unknown package", "packages: [open-iscis]", `did you mean "open-iscsi"?`},
		{"unreachable mirror", "packages: [jq]\n" + mirrors, "connection refused"},
	} {
		t.Run(c.name, func(t *testing.T) {
			check(t, os.WriteFile(spec, []byte(good+c.more), 0o644))
			checkOneError(t, exec.Command(kilnProgram(), "build", "-f", spec, "-o", dir), c.want)
		})
	}
	check(t, os.WriteFile(spec, []byte(good), 0o644))
	t.Run("full disk", func(t *testing.T) {
		// The folder has room for the old image and little more. The script's last words show what is left in it.
		const script = `mount -t tmpfs -o size=$(($(du -k "$2" | cut -f1) + 51200))k none "$1" &&
			cp --sparse=always "$2" "$1" || exit 9
			"$3" build -f "$4" -o "$1"; status=$?; cmp "$2" "$1"/*.img && ls -A "$1"; exit $status`
		cmd := exec.Command("unshare", "--mount", "sh", "-c", script, "sh", t.TempDir(), image, kilnProgram(), spec)
		if left := checkOneError(t, cmd, "no space left on device"); left != "edge-vm-amd64.img\n" {
			t.Errorf("the folder holds %q, want the old image alone", left)
		}
	})
	if sha256sum(t, image) != want {
		t.Error("the last good image has changed")
	}
	kiln(t, "build", "-f", spec, "-o", dir, "--locked")
	if sha256sum(t, image) != want {
		t.Error("the cache no longer gives the same image")
	}
}

// checkOneError runs a kiln that must fail with one error, and returns its standard output.
func checkOneError(t *testing.T, cmd *exec.Cmd, want string) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, _ := cmd.Output()
	faults := regexp.MustCompile(`(?m)^kiln: .*`).FindAllString(stderr.String(), -1)
	if cmd.ProcessState.ExitCode() != 1 || len(faults) != 1 || !strings.Contains(faults[0], want) {
		t.Errorf("got %s and\n%s\nwant status 1 and one error with %s", cmd.ProcessState, &stderr, want)
	}
	t.Log(faults)
	return string(stdout)
}
