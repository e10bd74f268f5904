package system

import (
	"crypto/x509"
	"encoding/pem"
	"strings"

	"kiln/overlay/config/value"
)

func (r *Reader) readCACerts(v value.Value) {
	v.Read(value.Keys{
		"remove_defaults": value.Unsupported("replace /etc/ssl/certs with files: in kiln.yaml"),
		"trusted":         value.EachItem(r.AddCertificates),
	})
}

// AddCertificates has the node trust those that v holds.
func (r *Reader) AddCertificates(v value.Value) {
	block, rest := pem.Decode([]byte(v.Text()))
	for first := true; block != nil || first; block, rest = pem.Decode(rest) {
		first = false
		if block == nil || block.Type != "CERTIFICATE" {
			v.Errorf("must hold certificates in PEM form and nothing else; start it with | to keep its line breaks")
			return
		}
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			v.Errorf("holds a certificate that cannot be read (%v); paste it again", err)
			return
		}
		r.certificates, r.certificatesAt = append(r.certificates, string(pem.EncodeToMemory(block))), v.At
	}
}

func (r *Reader) finishCertificates() {
	if certificates := []byte(strings.Join(value.Distinct(r.certificates), "")); len(certificates) > 0 {
		r.Generate("/etc/ssl/certs/ca-certificates.crt", certificates, r.certificatesAt).Append = true
	}
}
