//go:build e2e && linux

package service

import (
	"testing"
	"time"

	"kiln/e2e/k3stest"
	"kiln/internal/kube"
)

func TestOnlyAPresentReadyConditionIsRenewed(t *testing.T) {
	server := k3stest.New(t)
	server.Start("--disable-cloud-controller", "--disable-scheduler", "--disable-controller-manager")
	server.WaitReady()
	client, began := server.Client(), time.Now().Add(-time.Minute).Truncate(time.Second)
	for name, c := range map[string]struct {
		status  string
		at      time.Time
		renewed bool
	}{
		"present": {"True", began.Add(time.Second), true},
		"earlier": {"True", began.Add(-time.Second), false},
		"unready": {"False", began.Add(time.Second), false},
	} {
		node := kube.Node{Meta: kube.Meta{Name: name}}
		node.Status.Conditions = []kube.Condition{
			{Type: "DiskPressure", Status: "False"}, {Type: "Ready", Status: c.status, Message: "kept", Heartbeat: c.at},
		}
		if err := client.Create(t.Context(), "/api/v1/nodes", node); err != nil {
			t.Fatal(err)
		}
		renewed, err := client.RenewReady(t.Context(), name, began)
		if err != nil {
			t.Fatal(err)
		}
		after, err := client.Node(t.Context(), name)
		if err != nil || len(after.Status.Conditions) != 2 {
			t.Fatalf("%s: the node is %+v (%v)", name, after, err)
		}
		ready := after.Status.Conditions[1]
		if renewed != c.renewed || ready.Heartbeat.After(c.at) != c.renewed ||
			ready.Status != c.status || ready.Message != "kept" {
			t.Errorf("%s: renewed is %t, and the condition %+v", name, renewed, ready)
		}
	}
}
