//go:build linux

package service

import (
	"errors"
	"fmt"
	"testing"

	"kiln/internal/kube"
	"kiln/internal/store"
	"kiln/k3s"
	"kiln/k3s/logs"
	"kiln/overlay/node/supervisor"
)

func TestHealthIsThatOfTheStaticPods(t *testing.T) {
	config := &k3s.Config{Product: k3s.RKE2.Name, Role: k3s.Server}
	w, down := podWatch{root: t.TempDir()}, errors.New("refused")
	write := func(name, text string) {
		if err := store.Write(w.root+name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	place := func(i int, uid string) {
		write(config.StaticPodFiles()[i], fmt.Sprintf("metadata:\n  name: %s\n  uid: %s\n", k3s.RKE2.StaticPods[i], uid))
	}
	run := func(uid string, restarts int) {
		for n := range restarts + 1 {
			write(fmt.Sprintf("/var/log/pods/kube-system_p-n_%s/p/%d.log", uid, n),
				"2026-01-01T00:00:00Z stderr F Error: unknown flag: --"+uid+"\n")
		}
	}
	expect := func(when string, want supervisor.Health, apiErr error, ready ...string) {
		t.Helper()
		shown := make([]mirrorPod, len(ready))
		for i, uid := range ready {
			shown[i].Annotations = map[string]string{"kubernetes.io/config.hash": uid}
			shown[i].Status.Conditions = []kube.Condition{{Type: "Ready", Status: "True"}}
		}
		if got := w.health(config, shown, apiErr); got != want {
			t.Errorf("%s: the health is %d, want %d", when, got, want)
		}
	}
	place(1, "api1")
	place(3, "sched")
	run("api1", 11)
	expect("restarts of earlier boots", supervisor.Starting, down)
	expect("all are ready", supervisor.Healthy, nil, "api1", "sched")
	place(1, "api2")
	expect("the last start's API still answers", supervisor.Starting, nil, "api1", "sched")
	run("sched", 5)
	expect("the scheduler ends while the API is away", supervisor.Starting, down)
	expect("and has yet to come back", supervisor.Starting, nil, "api2")
	run("api2", crashRestarts)
	expect("the API server keeps ending", supervisor.Crashed, down)
	if why := logs.LastError(readLog(w.failing), config, "n"); why != "unknown flag: --api2" {
		t.Errorf("the reason is %q", why)
	}
	expect("it has recovered", supervisor.Healthy, nil, "api2", "sched")
	run("sched", 5+crashRestarts)
	expect("the scheduler keeps ending", supervisor.Crashed, nil, "api2")

	// RKE2 kills a sound etcd, a few times over, while it tidies the sandboxes of an earlier boot.
	place(0, "etcd")
	expect("etcd has yet to start", supervisor.Starting, down, "api2")
	for n := range 2 * crashRestarts {
		write(fmt.Sprintf("/var/log/pods/kube-system_p-n_etcd/p/%d.log", n), "2026-01-01T00:00:00Z stderr F serving\n")
		expect("etcd is killed", supervisor.Starting, down, "api2")
	}
	write(fmt.Sprintf("/var/log/pods/kube-system_p-n_etcd/p/%d.log", 2*crashRestarts), "")
	expect("etcd keeps ending without a word", supervisor.Crashed, down, "api2")

	config.Role, w = k3s.Agent, podWatch{root: t.TempDir()}
	place(5, "proxy")
	expect("an agent's servers are away", supervisor.Healthy, down)
}
