package yamldoc

import (
	"runtime"
	"strings"
	"testing"
)

var dense = map[string]string{
	"flow":      "x: [" + strings.Repeat("{a},", 4e6) + "a]\n",
	"JSON":      `{"x":[` + strings.Repeat(`"",`, 5e6) + `""]}`,
	"block":     strings.Repeat("- a\n", 4e6),
	"documents": strings.Repeat("---\n", 4e6),
	"UTF-16":    "\xff\xfe[\x00" + strings.Repeat("a\x00,\x00", 4e6) + "]\x00",
}

func TestDenseFilesAreRefusedBeforeTheyAreParsed(t *testing.T) {
	for name, text := range dense {
		data := []byte(text)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Parse("f.yaml", data)
		runtime.ReadMemStats(&after)
		if err == nil || !strings.Contains(err.Error(), "more than the limit of 1048576 values") {
			t.Errorf("%s: the error is %v", name, err)
		}
		if used := (after.TotalAlloc - before.TotalAlloc) >> 20; used > 100 {
			t.Errorf("%s: the refusal took %d MiB", name, used)
		}
	}
}

func TestPunctuationInTextIsNotCounted(t *testing.T) {
	marks := strings.Repeat("[a, b],", MaxNodes/2)
	for _, text := range []string{"x: |\n  " + marks, "x: '" + marks + "'", "x: 1 # " + marks} {
		if _, err := Parse("f.yaml", []byte(text)); err != nil {
			t.Errorf("%.10q: %v", text, err)
		}
	}
}

func BenchmarkRefuseDense(b *testing.B) {
	data := []byte(dense["flow"])
	for b.Loop() {
		if _, err := Parse("f.yaml", data); err == nil {
			b.Fatal("it is not refused")
		}
	}
}
