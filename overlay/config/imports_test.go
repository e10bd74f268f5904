package config

import (
	"os/exec"
	"strings"
	"testing"
)

func TestTranslationNeedsNothingOfANode(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "./...").Output()
	if err != nil {
		t.Fatal(err)
	}
	for path := range strings.FieldsSeq(string(out)) {
		if strings.HasPrefix(path, "kiln/overlay/node") || strings.HasPrefix(path, "kiln/overlay/boot") {
			t.Errorf("the translator depends on %s", path)
		}
	}
}
