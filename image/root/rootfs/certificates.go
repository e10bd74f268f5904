package rootfs

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"path"
	"slices"

	"kiln/image/input/debian"
	"kiln/image/root/tree"
)

const (
	debianCertificates = "/usr/share/ca-certificates"
	localCertificates  = "/usr/local/share/ca-certificates"
	certificateBundle  = "/etc/ssl/certs/ca-certificates.crt"
)

// addCertificates writes the one file in which OpenSSL, GnuTLS and Go all look for authorities.
func (a *assembly) addCertificates() error {
	var bundle []byte
	for _, e := range slices.Concat(a.Root.Under(debianCertificates), a.Root.Under(localCertificates)) {
		if ext := path.Ext(e.Path); e.Mode.IsDir() || ext != ".crt" && ext != ".pem" {
			continue
		}
		data, err := a.Root.ReadFile(e.Path)
		if err != nil {
			return err
		}
		certificates := certificatesIn(data)
		if len(certificates) == 0 {
			return fmt.Errorf("%s from %s holds no PEM certificate; convert it with openssl x509", e.Path, e.Origin)
		}
		bundle = append(bundle, certificates...)
	}
	a.Root.Remove(debianCertificates)
	return a.Root.Put(tree.File(certificateBundle, 0o644, tree.Bytes(bundle), debian.Origin("ca-certificates")))
}

func certificatesIn(data []byte) []byte {
	var found []byte
	for block, rest := pem.Decode(bytes.TrimPrefix(data, []byte("\ufeff"))); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			found = append(found, pem.EncodeToMemory(block)...)
		}
	}
	return found
}
