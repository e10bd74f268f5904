package flash

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"kiln/cluster/file"
	"kiln/internal/layout"
)

func TestFlashANodeOfAClusterFile(t *testing.T) {
	enterFlashFolder(t)
	const text = `name: a
nodes:
- {name: edge-1, role: server, host: edge.lan, config: good.yaml}
- {name: pi, role: agent, board: rpi4}
- {name: bad, role: agent, config: bad.yaml}
`
	if err := os.WriteFile(file.Default, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := file.Load(file.Default)
	if err != nil {
		t.Fatal(err)
	}
	var written string
	for i, want := range []string{"<nil>", "cluster.yaml:4: pi has the board rpi4", "bad.yaml:"} {
		derived, err := c.Derive(c.Nodes[i], c.StandIns())
		if err != nil {
			t.Fatal(err)
		}
		err = Write(t.Context(), Options{Image: "a.img", Device: "disk", Node: derived})
		if err == nil {
			written = string(derived.Data)
		}
		got := toolOutput(t, "mtype", "-i", fmt.Sprint("disk@@", layout.MiB), "::config.yaml")
		if !strings.Contains(fmt.Sprint(err), want) || got != written {
			t.Errorf("got %v, want %s; the disk's config is\n%s", err, want, got)
		}
	}
}
