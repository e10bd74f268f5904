package decompress

import (
	"bytes"
	"io"
	"os/exec"
	"strings"
	"testing"
)

func TestEachMethodReadsItsToolsOutput(t *testing.T) {
	for _, m := range methods {
		tool := exec.Command(m.Name, "-c")
		tool.Stdin = strings.NewReader("text")
		packed, err := tool.Output()
		if err != nil {
			t.Fatalf("%s: %v", m.Name, err)
		}
		if Detect(packed[:HeadSize]) != m || ForFile("a.tar"+m.Extension) != m || Detect(packed[:2]) != None {
			t.Errorf("%s is not told from the others", m.Name)
		}
		plain, err := m.Open(bytes.NewReader(packed))
		if err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(plain); string(got) != "text" || err != nil || plain.Close() != nil {
			t.Errorf("%s gives %q, %v", m.Name, got, err)
		}
	}
}
