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
	"kiln/k3s/resolve"
	"kiln/overlay/node/host/hosttest"
	"kiln/overlay/node/supervisor"
)

func config(text string) *k3s.Config {
	return resolve.Config(k3s.Input{Files: []k3s.File{{Path: k3s.K3s.ConfigFile(), Data: []byte(text)}}})
}

func TestSnapshot(t *testing.T) {
	s := hosttest.New(t)
	write := func(c *k3s.Config, registries string) {
		t.Helper()
		if err := writeSnapshot(s.Root, supervisor.NewSetup(c, "n1", []byte(registries))); err != nil {
			t.Fatal(err)
		}
	}
	const mine, kilns = "/config.yaml.d/.mine.YML", "/config.yaml.d/50-kiln-01-a.yaml"
	c := resolve.Config(k3s.Input{
		Layers: []k3s.Layer{{File: "a", Token: k3s.Value{Text: "hunter2"}}},
		Files:  []k3s.File{{Path: k3s.K3s.ConfigDir + mine, Data: []byte("debug: yes # mine")}},
	})
	write(c, "mirrors: {}")
	for _, name := range []string{"/env", "/config.yaml", "/registries.yaml", mine, kilns} {
		if info, err := os.Stat(s.Root + runDir + name); err != nil || info.Mode() != 0o600 {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
	s.Expect(runDir+mine, "debug: yes # mine")
	s.Expect(runDir+kilns, c.Dropins["50-kiln-01-a.yaml"])
	if !strings.Contains(s.Read(runDir+kilns), "hunter2") || strings.Contains(s.Read(envFile), "hunter2") {
		t.Errorf("the token must be in a config file and not on the command line:\n%s", s.Read(envFile))
	}
	if env := s.Read(envFile); !strings.Contains(env, "server --private-registry="+runDir+"/registries.yaml") {
		t.Errorf("k3s is not told of the copy of its registries:\n%s", env)
	}

	write(config("private-registry: /etc/mine.yaml"), "")
	for _, name := range []string{"/registries.yaml", mine, kilns} {
		s.Expect(runDir+name, hosttest.Absent)
	}
	if env := s.Read(envFile); strings.Contains(env, "private-registry") {
		t.Errorf("the user's own file of registries is overridden:\n%s", env)
	}
}

func TestDropUnpacked(t *testing.T) {
	s := hosttest.New(t)
	data := "/var/lib/rancher/k3s/data/"
	old := data + strings.Repeat("ab", 32) + "/bin/k3s"
	for _, c := range []struct{ version, want string }{{"v1", hosttest.Absent}, {"v1", "x"}, {"v2", hosttest.Absent}} {
		s.Write(old, "x")
		s.Write(data+"cni/multus", "x")
		image := &manifest.Manifest{K3s: manifest.K3s{Version: c.version}}
		if err := dropUnpacked(s.Root, config(""), image); err != nil {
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

func TestLabelsAndTaints(t *testing.T) {
	for _, c := range []struct {
		agent          bool
		taints, advice string
	}{
		{false, "[{theirs  NoSchedule } {value 2 NoSchedule } {new  NoExecute }]", ""},
		{
			true, "[{theirs  NoSchedule } {old  NoSchedule } {value 1 NoSchedule }]",
			"node n1 value=2:NoSchedule new:NoExecute old:NoSchedule-",
		},
	} {
		root := t.TempDir()
		api := &fakeAPI{agent: c.agent}
		api.node.Labels = map[string]string{"kept": "1", "dropped": "1", "theirs": "1"}
		api.node.Spec.Taints = []kube.Taint{
			parseTaint("theirs:NoSchedule"), parseTaint("old:NoSchedule"), parseTaint("value=1:NoSchedule"),
		}
		next := config("node-label: [kept=1]\nnode-taint: [lifted:NoSchedule, value=2:NoSchedule, new:NoExecute]")
		first := config("node-label: [kept=1, dropped=1]\n" +
			"node-taint: [lifted:NoSchedule, old:NoSchedule, value=1:NoSchedule]")
		for _, started := range []*k3s.Config{first, next} {
			if err := recordLabels(root, started); err != nil {
				t.Fatal(err)
			}
		}
		advice, err := syncLabels(t.Context(), root, api, "n1", next)
		if err != nil || !strings.Contains(advice.String(), c.advice) || (len(advice) > 0) != c.agent {
			t.Errorf("got %q and %v, want %q", advice, err, c.advice)
		}
		if got := fmt.Sprint(api.node.Labels, api.node.Spec.Taints); got != "map[kept:1 theirs:1] "+c.taints {
			t.Errorf("the node has %s, want the taints %s", got, c.taints)
		}
	}
}
