package secureboot

import (
	"bytes"
	"encoding/binary"
	"slices"

	"kiln/internal/efivar"
	"kiln/internal/gpt"
)

var le = binary.LittleEndian

const (
	databaseGUID = "d719b2cb-3d3a-4596-a3bc-dad00e67656f"
	x509GUID     = "a5c059a1-94e4-4aa7-87b5-ab155c2bf072"
	// A signature list starts with its type and three sizes: its own, its header's and each entry's.
	listHeaderSize, guidSize = 28, 16

	// Attributes are those of a key's variable: non-volatile, always readable, and written with a signed time.
	Attributes = 0x27
)

// The variables that hold the firmware's keys.
var (
	DB  = efivar.Variable{Name: "db", GUID: databaseGUID}
	KEK = efivar.Global("KEK")
	PK  = efivar.Global("PK")
	// Variables is the order to write them in: each is signed by a later one, and the last ends setup mode.
	Variables = []efivar.Variable{DB, KEK, PK}
)

// List returns certificates, given in DER, as the value of a key's variable.
func List(certs ...[]byte) (list []byte) {
	kind, _ := gpt.ParseGUID(x509GUID) // a constant
	owner := gpt.DeriveGUID("kiln")
	for _, cert := range certs {
		size := uint32(guidSize + len(cert))
		sizes := le.AppendUint32(le.AppendUint32(le.AppendUint32(nil, listHeaderSize+size), 0), size)
		list = slices.Concat(list, kind[:], sizes, owner[:], cert)
	}
	return list
}

// Certs returns the certificates in the value of a key's variable, in DER.
func Certs(list []byte) (certs [][]byte) {
	kind, _ := gpt.ParseGUID(x509GUID) // a constant
	for rest := list; len(rest) >= listHeaderSize; {
		size, entry := int64(le.Uint32(rest[16:])), int64(le.Uint32(rest[24:]))
		at := listHeaderSize + int64(le.Uint32(rest[20:]))
		if size < at || size > int64(len(rest)) || entry < guidSize {
			break
		}
		for ; at+entry <= size && bytes.HasPrefix(rest, kind[:]); at += entry {
			certs = append(certs, rest[at+guidSize:at+entry])
		}
		rest = rest[size:]
	}
	return certs
}
