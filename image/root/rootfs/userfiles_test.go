package rootfs

import (
	"io/fs"
	"strings"
	"testing"

	"kiln/image/root/tree"
)

func TestPrivateKeysAreForTheirOwner(t *testing.T) {
	pem := func(label, newline string) string {
		return "-----BEGIN " + label + "-----" + newline + strings.Repeat("A", 64) + newline + "-----END " + label + "-----"
	}
	files := map[string]struct {
		content string
		want    fs.FileMode
	}{
		"/etc/tls.pem":      {pem("CERTIFICATE", "\n") + "\n" + pem("EC PRIVATE KEY", "\n"), 0o600},
		"/etc/id_ed25519":   {pem("OPENSSH PRIVATE KEY", "\r\n"), 0o600},
		"/etc/account.json": {`{"private_key": "` + pem("PRIVATE KEY", `\n`) + `"}`, 0o600},
		"/etc/wg0.conf":     {"[Interface]\nPrivateKey = " + strings.Repeat("A", 43) + "=\n", 0o600},
		"/etc/ca.pem":       {pem("CERTIFICATE", "\n"), 0o644},
		"/etc/find-keys":    {"grep -r -e '-----BEGIN PRIVATE KEY-----' /etc\n", 0o644},
	}
	var entries []tree.Entry
	for name, file := range files {
		entries = append(entries, text(name, file.content))
	}
	f := newFixture(t)
	f.files(entries...)
	root := f.assemble().Root
	for name, file := range files {
		wantMode(t, root, name, file.want, 0, 0)
	}
}
