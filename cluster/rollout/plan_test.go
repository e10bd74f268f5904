package rollout

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"kiln/internal/fleet"
	"kiln/internal/update"
	"kiln/k3s"
)

var (
	testKey  = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	oldImage = update.Summary{
		Name: "edge", Version: "1.0.0", Board: "rpi4", K3s: "v1.35.1+k3s1", Components: []string{"coredns", "local-storage"},
		RootHash: strings.Repeat("1", 64), RootBlocks: 2,
	}
	newImage = update.Summary{
		Name: "edge", Version: "2.0.0", Board: "rpi4", K3s: "v1.35.1+k3s1",
		Components: []string{"coredns"}, Addons: []string{"web"},
		RootHash: strings.Repeat("2", 64), RootBlocks: 2,
	}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newUpdate(t *testing.T, image update.Summary) (*update.Update, *update.Catalog) {
	out, err := os.CreateTemp(t.TempDir(), "")
	must(t, err)
	must(t, update.Write(t.Context(), out, update.Input{
		Description: update.Description{Summary: image}, Root: bytes.NewReader(make([]byte, 8192)), Key: testKey,
	}))
	archive, err := update.OpenArchive(out.Name())
	must(t, errors.Join(err, out.Close()))
	t.Cleanup(func() { must(t, archive.Close()) })
	catalog, err := update.Open(t.Context(), archive)
	must(t, err)
	u, err := catalog.Get(t.Context(), image.Board)
	must(t, err)
	return u, catalog
}

func newTarget(t *testing.T) Target {
	u, catalog := newUpdate(t, newImage)
	reference := "registry.example/edge@" + catalog.Digest.String()
	return Target{Reference: reference, Updates: []*update.Update{u}, Distribution: k3s.K3s}
}

func asJSON(v any) string {
	text, _ := json.Marshal(v)
	return string(text)
}

// newNode returns a Ready node on the old image, which is a server if its name says so.
func newNode(name string, change func(*fleet.Status, *corev1.Node)) corev1.Node {
	status := fleet.Status{
		Format:     fleet.Format,
		Node:       update.Node{Image: oldImage, SlotSize: 2 << 30, Server: strings.HasPrefix(name, "server")},
		PublicKeys: []string{update.PublicHalf(testKey)},
	}
	node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}}}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	if change != nil {
		change(&status, &node)
	}
	node.Annotations[fleet.StatusAnnotation] = asJSON(status)
	return node
}

func TestPlan(t *testing.T) {
	target := newTarget(t)
	asked := func(reference string) func(*fleet.Status, *corev1.Node) {
		return func(_ *fleet.Status, n *corev1.Node) {
			n.Annotations[fleet.RequestAnnotation] = asJSON(fleet.Request{Format: 1, ID: "a", Reference: reference})
		}
	}
	down := func(_ *fleet.Status, n *corev1.Node) { n.Status.Conditions = nil }
	rows := []struct {
		node corev1.Node
		want string
	}{
		{newNode("server-1", nil), "server edge 1.0.0 edge 2.0.0 1 MiB of 2.00 GiB upgrade +web, -local-storage"},
		{newNode("server-2", down), "refuse it is not Ready"},
		{newNode("z-begun", asked(target.Reference)), "resume"},
		{
			newNode("board", func(s *fleet.Status, _ *corev1.Node) { s.Image.Board = "rpi5" }),
			"refuse the update has no image for the board rpi5",
		},
		{newNode("done", func(s *fleet.Status, _ *corev1.Node) { s.Image = newImage }), "up to date"},
		{newNode("down", down), "postpone it is not Ready"},
		{newNode("elsewhere", asked("other@sha256:1")), "refuse it is on its way to other@sha256:1"},
		{corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "foreign"}}, "skip"},
		{
			newNode("key", func(s *fleet.Status, _ *corev1.Node) { s.PublicKeys = []string{"other"} }),
			"refuse the update is not signed by a key",
		},
		{newNode("newer", func(s *fleet.Status, _ *corev1.Node) { s.Image.Version = "3.0.0\x1b" }), `edge 3.0.0\x1b`},
		{newNode("small", func(s *fleet.Status, _ *corev1.Node) { s.SlotSize = 1 }), "refuse edge 2.0.0 needs 1 MiB"},
	}
	var nodes []corev1.Node
	for _, row := range rows {
		nodes = append([]corev1.Node{row.node}, nodes...)
	}
	var text strings.Builder
	plan := newPlan(nodes, labels.Everything(), oldImage.K3s, target)
	must(t, plan.Print(&text))
	for i, line := range strings.Split(strings.TrimSpace(text.String()), "\n")[1:] {
		line = strings.Join(strings.Fields(line), " ")
		if !strings.HasPrefix(line, rows[i].node.Name) || !strings.Contains(line, rows[i].want) {
			t.Errorf("got %q, want %s with %q", line, rows[i].node.Name, rows[i].want)
		}
	}
	if err := plan.Err(); err == nil || !strings.Contains(err.Error(), "5 of 11 nodes") {
		t.Errorf("the plan's fault is %v", err)
	}
}
