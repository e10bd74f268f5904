package keyscan

import (
	"bytes"
	"fmt"
	"os/exec"
	"testing"

	"kiln/internal/update"
)

func shell(t *testing.T, script string) []byte {
	t.Helper()
	out, err := exec.Command("sh", "-ec", script).Output()
	if err != nil {
		t.Fatalf("%s: %v", script, err)
	}
	return out
}

func TestHolds(t *testing.T) {
	t.Chdir(t.TempDir())
	shell(t, "openssl genpkey -algorithm ed25519 -out key; openssl genpkey -algorithm ed25519 -out other")
	keys, err := update.ParsePublicKeys(shell(t, "openssl pkey -in key -pubout"))
	if err != nil {
		t.Fatal(err)
	}
	for name, script := range map[string]string{
		"PEM":               `cat other $F`,
		"CRLF":              `sed 's/$/\r/' $F`,
		"UTF-16":            `iconv -t UTF-16 $F`,
		"DER":               `openssl pkey -in $F -outform DER`,
		"a bare line":       `echo my keys; sed -n 2p $F`,
		"a JSON string":     `printf '"'; sed 's/$/\\n/' $F | tr -d '\n'`,
		"a Secret":          `printf 'data: {k: %s}' $(base64 -w0 $F)`,
		"wrapped base64":    `echo 'content: |'; base64 $F | sed 's/^/    /'`,
		"escaped base64":    `base64 $F | sed 's/$/\\n/' | tr -d '\n'`,
		"gzip and base64":   `printf 'content: %s\npath: /a\n' $(gzip -c $F | base64 -w0)`,
		"an image's layer":  `tar -czf layer other $F; tar -c other layer`,
		"zstd and xz":       `zstd -qc $F | xz`,
		"between two reads": fmt.Sprintf(`head -c %d /dev/zero; cat $F`, window-60),
	} {
		for file, want := range map[string]bool{"key": true, "other": false} {
			t.Setenv("F", file)
			if got := Holds(t.Context(), bytes.NewReader(shell(t, script)), keys); got != want {
				t.Errorf("%s of %s: got %t", name, file, got)
			}
		}
	}
	if Holds(t.Context(), bytes.NewReader(shell(t, "openssl pkey -in key -pubout")), keys) {
		t.Error("the public key counts as the private one")
	}
}
