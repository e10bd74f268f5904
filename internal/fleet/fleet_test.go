package fleet

import (
	"strings"
	"testing"

	"kiln/internal/update"
)

func TestReadTakesOnlyFormatsThatItKnows(t *testing.T) {
	for text, want := range map[string]bool{
		`{"format": 1, "id": "a", "later": true}`: true,
		`{"format": 2, "id": "a"}`:                false,
		`{"id": "a"}`:                             false,
		`{"format": 1, "id": 7}`:                  false,
		`{`:                                       false,
		``:                                        false,
	} {
		got := Read[Request](map[string]string{RequestAnnotation: text}, RequestAnnotation)
		if (got != nil) != want || got != nil && got.ID != "a" {
			t.Errorf("%s reads as %+v", text, got)
		}
	}
}

func TestAVersionBecomesAValidLabel(t *testing.T) {
	long := strings.Repeat("1", 62)
	for version, want := range map[string]string{"1.2.0+build.5": "1.2.0_build.5", long + ".0": long} {
		got := Labels(update.Summary{Name: "edge", Version: version})
		if got[versionLabel] != want || got[imageLabel] != "edge" {
			t.Errorf("%s gives %v", version, got)
		}
	}
}
