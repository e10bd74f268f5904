package local

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kiln/cluster/vm"
	"kiln/k3s"
	"kiln/overlay/config"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/preview"
)

// writeFiles writes files below the working folder.
func writeFiles(t *testing.T, files map[string]string) {
	t.Helper()
	for name, text := range files {
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

// gitWouldAdd returns the files below the working folder that git add --all takes.
func gitWouldAdd(t *testing.T) []string {
	t.Helper()
	const script = "git init -q && git ls-files -z --others --exclude-per-directory=.gitignore"
	names, err := exec.Command("sh", "-c", script).Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.FieldsFunc(string(names), func(r rune) bool { return r == 0 })
}

func TestRunKeepsItsFolderOutOfGit(t *testing.T) {
	t.Chdir(t.TempDir())
	writeFiles(t, map[string]string{"notes.txt": "", "node1.yaml": ""})
	for _, dir := range []string{"lab", "."} {
		// With no image it stops short of starting QEMU, when it has written its key and token.
		c := cluster{Options: Options{Dir: dir, Nodes: 1, Image: "absent.img"}}
		if err := c.start(""); err == nil {
			t.Fatal("a VM has started")
		}
		if _, err := os.Stat(dir + "/token"); err != nil {
			t.Fatal(err)
		}
		for _, name := range []string{"kubeconfig", "ssh_config", "known_hosts", "node12/seed.iso"} {
			writeFiles(t, map[string]string{dir + "/" + name: ""})
		}
	}
	if got := gitWouldAdd(t); !slices.Equal(got, []string{".gitignore", "lab/.gitignore", "node1.yaml", "notes.txt"}) {
		t.Errorf("git would add %q", got)
	}
}

func TestNodesFormOneCluster(t *testing.T) {
	key, err := vm.LoadKey(filepath.Join(t.TempDir(), "key"))
	if err != nil {
		t.Fatal(err)
	}
	c := cluster{Options: Options{Nodes: 2}, key: key, config: []byte("hostname: mine\n")}
	c.Machine.Distribution = k3s.K3s
	for i, want := range []string{
		"node1 server [] [k7q2m9x4] [10.77.0.1] [cluster]",
		"node2 agent [https://10.77.0.1:6443] [k7q2m9x4] [10.77.0.2] [cluster]",
	} {
		var sources []plan.Source
		for name, data := range c.seedFiles(i, "k7q2m9x4") {
			sources = append(sources, plan.Source{Name: name, Data: data})
		}
		p := config.Translate(config.Identify(sources...), nil)
		summary := preview.Of(p, true)
		got := fmt.Sprint(p.Hostname, " ", summary.Role)
		for _, key := range []string{"server", "token", "node-ip", "flannel-iface"} {
			got += fmt.Sprint(" ", summary.Effective[key])
		}
		if err := p.Diagnostics.Err(); err != nil || got != want {
			t.Errorf("got %s (%v), want %s", got, err, want)
		}
	}
}
