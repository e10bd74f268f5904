//go:build linux

// Package firmware reads and changes the Secure Boot keys in a running node's UEFI firmware.
package firmware

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"kiln/internal/efivar"
	"kiln/internal/layout"
	"kiln/internal/secureboot"
)

func holds(d efivar.Dir, v efivar.Variable, cert []byte) bool {
	return slices.ContainsFunc(secureboot.Certs(d.Get(v)), func(held []byte) bool { return bytes.Equal(held, cert) })
}

// Signers returns the fingerprints of the certificates one of which must have signed an image, for the node to boot
// and unlock it. They are nil if any image would do. Own are the running image's certificates.
func Signers(d efivar.Dir, own [][]byte, sealed bool) []string {
	// Keys that were enrolled in this boot are enforced from the next.
	enrolled := slices.ContainsFunc(own, func(cert []byte) bool { return holds(d, secureboot.PK, cert) })
	if !d.SecureBoot() && !enrolled {
		if sealed {
			return secureboot.Fingerprints(own)
		}
		return nil
	}
	db := secureboot.Certs(d.Get(secureboot.DB))
	issued := slices.DeleteFunc(slices.Clone(own), func(cert []byte) bool {
		return !slices.ContainsFunc(db, func(issuer []byte) bool { return isIssuer(issuer, cert) })
	})
	return secureboot.Fingerprints(append(db, issued...))
}

func isIssuer(issuer, cert []byte) bool {
	parent, parentErr := x509.ParseCertificate(issuer)
	child, childErr := x509.ParseCertificate(cert)
	return parentErr == nil && childErr == nil && !parent.Equal(child) && child.CheckSignatureFrom(parent) == nil
}

// ErrEnrolled says that there is nothing to do.
var ErrEnrolled = errors.New("the firmware already holds this image's key")

// Enrolment is the writes that make an image's key the firmware's.
type Enrolment struct {
	// Rotates is false for firmware in setup mode.
	Rotates   bool
	variables efivar.Dir
	writes    map[efivar.Variable][]byte
}

// Prepare reads an enrolment from the boot partition at dir, whose default entry is that of an image with these
// certificates. It refuses one after which the machine would not boot.
func Prepare(d efivar.Dir, dir, arch, entry string, certs [][]byte) (*Enrolment, error) {
	e := &Enrolment{variables: d, writes: map[efivar.Variable][]byte{}}
	folder := layout.ImageKeys
	switch {
	case len(certs) == 0:
		return nil, errors.New("this image is not signed; upgrade to one from a spec with signing.secureBoot")
	case d.SetupMode():
	case holds(d, secureboot.PK, certs[0]):
		return nil, ErrEnrolled
	case len(certs) > 1 && holds(d, secureboot.PK, certs[1]):
		e.Rotates, folder = true, layout.RotationKeys
	default:
		return nil, errors.New("the firmware holds other keys, or has no Secure Boot; " +
			"clear its keys in its set-up, which puts it in setup mode")
	}
	// This catches a loader that an upgrade has left behind. It does not verify.
	read := func(name string) ([]byte, error) {
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err == nil && !bytes.Contains(data, certs[0]) {
			err = errors.New("it is for another key")
		}
		if err != nil {
			return nil, fmt.Errorf("cannot use %s on the boot partition (%w); upgrade the node once more", name, err)
		}
		return data, nil
	}
	for _, program := range []string{layout.LoaderPath(arch), layout.UKIPath(entry)} {
		if _, err := read(program); err != nil {
			return nil, err
		}
	}
	for _, v := range secureboot.Variables {
		write, err := read(folder + "/" + v.Name + ".auth")
		if err != nil {
			return nil, err
		}
		// Firmware refuses a write that it has had, as before a power cut.
		if held := d.Get(v); len(held) == 0 || !bytes.HasSuffix(write, held) || !holds(d, v, certs[0]) {
			e.writes[v] = write
		}
	}
	return e, nil
}

// Write carries the enrolment out. The machine boots the image after each step.
func (e *Enrolment) Write() error {
	for _, v := range secureboot.Variables {
		if write := e.writes[v]; write != nil {
			if err := e.variables.Write(v, secureboot.Attributes, write); err != nil {
				return err
			}
		}
	}
	return nil
}
