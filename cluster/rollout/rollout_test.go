package rollout

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"kiln/e2e/registrytest"
	"kiln/image/input/registry"
	"kiln/internal/update"
)

func TestTheTargetIsPinnedAndHasAllBoards(t *testing.T) {
	t.Setenv("KILN_CACHE", t.TempDir())
	name, other := registrytest.Start(t).Host+"/os/edge", newImage
	other.Board = "vm-amd64"
	pi, _ := newUpdate(t, newImage)
	vm, _ := newUpdate(t, other)
	digest, err := registry.Client{}.Push(t.Context(), name+":2.0.0", []*update.Update{pi, vm})
	must(t, err)
	target, err := findTarget(t.Context(), Options{Reference: name + ":2.0.0", Spec: "absent.yaml"})
	must(t, err)
	var boards []string
	for _, u := range target.Updates {
		must(t, u.Verify([]string{update.PublicHalf(testKey)}))
		boards = append(boards, u.Board)
	}
	if target.Reference != name+"@"+digest || !slices.Equal(boards, []string{"rpi4", "vm-amd64"}) {
		t.Errorf("the target is %s, for %q", target.Reference, boards)
	}
}

func TestAnAPIThatGoesAwayPrintsNoLogLine(t *testing.T) {
	// The answer is cut short, as by a server that reboots.
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "100")
		fmt.Fprint(w, "{")
	}))
	defer api.Close()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	text := "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\n" +
		"clusters: [{name: c, cluster: {server: '" + api.URL + "'}}]\n"
	if err := os.WriteFile(kubeconfig, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	stderr, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	if err != nil {
		t.Fatal(err)
	}
	defer stderr.Close()
	defer func(old *os.File) { os.Stderr = old }(os.Stderr)
	os.Stderr = stderr
	client, err := connect(kubeconfig, "")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}); err == nil {
		t.Error("a cut answer gives no error")
	}
	if printed, err := os.ReadFile(stderr.Name()); err != nil || len(printed) > 0 {
		t.Errorf("client-go has printed %q (%v)", printed, err)
	}
}
