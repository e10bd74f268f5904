package preload

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestParseImageTable(t *testing.T) {
	got := parseImageTable("REF TYPE DIGEST SIZE PLATFORMS LABELS \n" +
		"r/a:1 oci sha256:1 1.0 MiB linux/amd64 a=b,kiln.pinned=pinned \n" +
		"r/b:1 oci sha256:2 2 B - - \n")
	want := map[string][]string{"r/a:1": {"a=b", kilnPin + pinned}, "r/b:1": {"-"}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
