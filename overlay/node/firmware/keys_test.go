//go:build linux

package firmware

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kiln/internal/efivar"
	"kiln/internal/layout"
	"kiln/internal/secureboot"
	"kiln/internal/store"
)

var (
	oldCert, newCert, vendorCert = []byte("old certificate"), []byte("new certificate"), []byte("a vendor's")

	secureBoot, setupMode = efivar.Global("SecureBoot"), efivar.Global("SetupMode")
)

type values = map[efivar.Variable][]byte

func firmwareWith(t *testing.T, given values) efivar.Dir {
	s := efivar.Dir(t.TempDir())
	for v, value := range given {
		if err := s.Set(v, value); err != nil {
			t.Fatal(err)
		}
	}
	return s
}

func TestSigners(t *testing.T) {
	old, vendor, both := secureboot.List(oldCert), secureboot.List(vendorCert), secureboot.List(oldCert, vendorCert)
	own := [][]byte{newCert, oldCert}
	for name, c := range map[string]struct {
		values values
		sealed bool
		want   [][]byte
	}{
		"no UEFI":           {},
		"Secure Boot off":   {values: values{secureBoot: {0}, secureboot.PK: vendor, secureboot.DB: vendor}},
		"off, and sealed":   {values{secureBoot: {0}}, true, own},
		"before a rotation": {values{secureBoot: {1}, secureboot.DB: both}, true, [][]byte{oldCert, vendorCert}},
		"just enrolled":     {values{secureBoot: {0}, secureboot.PK: old, secureboot.DB: old}, false, own[1:]},
		"a list cut short":  {values{secureBoot: {1}, secureboot.DB: both[:len(both)-1]}, false, own[1:]},
	} {
		got := Signers(firmwareWith(t, c.values), own, c.sealed)
		if !slices.Equal(got, secureboot.Fingerprints(c.want)) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestPrepare(t *testing.T) {
	old, next := secureboot.List(oldCert), secureboot.List(newCert)
	dir, certs := t.TempDir(), [][]byte{newCert, oldCert}
	put := func(name, text string) {
		if err := store.Write(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	put(layout.LoaderPath("amd64"), string(newCert))
	put(layout.UKIPath("entry"), string(newCert))
	for _, v := range secureboot.Variables {
		put(layout.ImageKeys+"/"+v.Name+".auth", "by itself"+string(next))
		put(layout.RotationKeys+"/"+v.Name+".auth", "by the old"+string(next))
	}
	prepare := func(given values) string {
		e, err := Prepare(firmwareWith(t, given), dir, "amd64", "entry", certs)
		if err != nil {
			return err.Error()
		}
		var writes []string
		for _, v := range secureboot.Variables {
			if write := e.writes[v]; write != nil {
				writes = append(writes, v.Name+" "+strings.TrimSuffix(string(write), string(next)))
			}
		}
		return strings.Join(writes, ", ")
	}
	for want, given := range map[string]values{
		"db by itself, KEK by itself, PK by itself":    {setupMode: {1}},
		"db by the old, KEK by the old, PK by the old": {secureboot.DB: old, secureboot.KEK: old, secureboot.PK: old},
		"KEK by the old, PK by the old":                {secureboot.DB: next, secureboot.KEK: old, secureboot.PK: old},
		ErrEnrolled.Error():                            {secureboot.PK: next},
		"the firmware holds other keys":                {secureboot.PK: secureboot.List(vendorCert)},
	} {
		if got := prepare(given); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	put(layout.LoaderPath("amd64"), string(oldCert))
	if got := prepare(values{secureboot.PK: old}); !strings.Contains(got, "BOOTX64.EFI on the boot partition") {
		t.Errorf("with the old loader: got %q", got)
	}
}
