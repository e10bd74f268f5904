package gpt

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
)

// GUID identifies a disk, a partition or a type of partition. Its bytes are in the disk's order.
type GUID [16]byte

// Types of partition.
var (
	TypeESP       = mustParse("c12a7328-f81f-11d2-ba4b-00a0c93ec93b")
	TypeBasicData = mustParse("ebd0a0a2-b9e5-4433-87c0-68b6b72699c7")
	TypeLinux     = mustParse("0fc63daf-8483-4772-8e79-3d69d8477de4")
)

// ParseGUID reads the usual text form, in either case.
func ParseGUID(s string) (GUID, error) {
	raw, err := hex.DecodeString(strings.ReplaceAll(s, "-", ""))
	if err != nil || len(raw) != len(GUID{}) {
		return GUID{}, fmt.Errorf("%q is not a GUID", s)
	}
	return GUID(raw).swapped(), nil
}

// RandomGUID returns a GUID that no other disk has.
func RandomGUID() GUID {
	return DeriveGUID(rand.Text())
}

// DeriveGUID returns a GUID that depends on text alone.
func DeriveGUID(text string) GUID {
	sum := sha256.Sum256([]byte(text))
	g := GUID(sum[:16])
	g[7] = g[7]&0x0f | 0x40 // version 4
	g[8] = g[8]&0x3f | 0x80 // the RFC 9562 variant
	return g
}

func (g GUID) String() string {
	b := g.swapped()
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// swapped converts between text and disk order: a disk holds the first three fields little-endian.
func (g GUID) swapped() GUID {
	slices.Reverse(g[:4])
	slices.Reverse(g[4:6])
	slices.Reverse(g[6:8])
	return g
}

func mustParse(s string) GUID {
	g, err := ParseGUID(s)
	if err != nil {
		panic(err)
	}
	return g
}
