//go:build linux

package service

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"kiln/internal/kube"
	"kiln/internal/manifest"
	"kiln/k3s"
	"kiln/overlay/node/host/hosttest"
	"kiln/overlay/node/supervisor"
)

func config(text string) *k3s.Config {
	return k3s.Resolve(k3s.Input{Files: []k3s.File{{Path: k3s.ConfigFile, Data: []byte(text)}}})
}

func TestSnapshotKeepsSecretsToRoot(t *testing.T) {
	s := hosttest.New(t)
	if err := writeSnapshot(s.Root, supervisor.NewSetup(config("token: hunter2"), "n1", []byte("mirrors: {}"))); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{envFile, runDir + "/config.yaml", runDir + "/registries.yaml"} {
		if info, err := os.Stat(s.Root + path); err != nil || info.Mode() != 0o600 {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
	if !strings.Contains(s.Read(runDir+"/config.yaml"), "hunter2") || strings.Contains(s.Read(envFile), "hunter2") {
		t.Errorf("the token must be in the config file and not on the command line:\n%s", s.Read(envFile))
	}
	if err := writeSnapshot(s.Root, supervisor.NewSetup(config("private-registry: /etc/mine.yaml"), "n1", nil)); err != nil {
		t.Fatal(err)
	}
	s.Expect(runDir+"/registries.yaml", hosttest.Absent)
	s.Expect(runDir+"/config.yaml.d/registries.yaml", hosttest.Absent)
}

func TestLastError(t *testing.T) {
	for journal, want := range map[string]string{
		"Error: unknown flag: --nope\nUsage:\n  kubelet [flags]\n":                      "unknown flag: --nope",
		`time="x" level=fatal msg="bad \"hunter2\" for postgres://me:pw@db/k3s"` + "\n": `bad "***" for postgres://***db/k3s`,
		`time="x" level=error msg="Shutdown request received: kubelet exited"`:          "kubelet exited",
		`time="x" level=info msg="fine"`:                                                "",
	} {
		if got := lastError(journal, config("token: hunter2")); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestDropUnpacked(t *testing.T) {
	s := hosttest.New(t)
	data := "/var/lib/rancher/k3s/data/"
	old := data + strings.Repeat("ab", 32) + "/bin/k3s"
	for _, c := range []struct{ version, want string }{{"v1", hosttest.Absent}, {"v1", "x"}, {"v2", hosttest.Absent}} {
		s.Write(old, "x")
		s.Write(data+"cni/multus", "x")
		if err := dropUnpacked(s.Root, "/var/lib/rancher/k3s", &manifest.Manifest{K3s: manifest.K3s{Version: c.version}}); err != nil {
			t.Fatal(err)
		}
		s.Expect(old, c.want)
		s.Expect(data+"cni/multus", "x")
	}
}

type fakeAPI struct {
	node  kube.Node
	agent bool
}

func (f *fakeAPI) Node(context.Context, string) (*kube.Node, error) { return &f.node, nil }

func (f *fakeAPI) SetLabels(_ context.Context, _ string, labels map[string]*string) error {
	for key := range labels {
		delete(f.node.Labels, key)
	}
	return nil
}

func (f *fakeAPI) SetTaints(_ context.Context, _ *kube.Node, taints []kube.Taint) error {
	if f.agent {
		return &kube.StatusError{Code: http.StatusForbidden}
	}
	f.node.Spec.Taints = taints
	return nil
}

func TestMarks(t *testing.T) {
	for _, c := range []struct {
		agent          bool
		taints, advice string
	}{
		{false, "[{theirs  NoSchedule } {value 2 NoSchedule } {new  NoExecute }]", ""},
		{true, "[{theirs  NoSchedule } {old  NoSchedule } {value 1 NoSchedule }]", "node n1 value=2:NoSchedule new:NoExecute old:NoSchedule-"},
	} {
		root := t.TempDir()
		api := &fakeAPI{agent: c.agent}
		api.node.Labels = map[string]string{"kept": "1", "dropped": "1", "theirs": "1"}
		api.node.Spec.Taints = []kube.Taint{parseTaint("theirs:NoSchedule"), parseTaint("old:NoSchedule"), parseTaint("value=1:NoSchedule")}
		next := config("node-label: [kept=1]\nnode-taint: [lifted:NoSchedule, value=2:NoSchedule, new:NoExecute]")
		for _, started := range []*k3s.Config{config("node-label: [kept=1, dropped=1]\nnode-taint: [lifted:NoSchedule, old:NoSchedule, value=1:NoSchedule]"), next} {
			if err := noteMarks(root, started); err != nil {
				t.Fatal(err)
			}
		}
		advice, err := syncMarks(t.Context(), root, api, "n1", next)
		if err != nil || !strings.Contains(advice.String(), c.advice) || (len(advice) > 0) != c.agent {
			t.Errorf("got %q and %v, want %q", advice, err, c.advice)
		}
		if got := fmt.Sprint(api.node.Labels, api.node.Spec.Taints); got != "map[kept:1 theirs:1] "+c.taints {
			t.Errorf("the node has %s, want the taints %s", got, c.taints)
		}
	}
}
