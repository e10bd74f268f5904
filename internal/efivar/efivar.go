// Package efivar reads and writes UEFI variables as Linux's efivarfs shows them.
package efivar

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"unicode/utf16"

	"kiln/internal/store"
)

// The GUIDs of the specification's own variables, and of systemd-boot's.
const (
	GlobalGUID = "8be4df61-93ca-11d2-aa0d-00e098032b8c"
	LoaderGUID = "4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
)

// Lasting are the attributes non-volatile, boot service access and runtime access.
const Lasting = 7

// Variable is a UEFI variable.
type Variable struct{ Name, GUID string }

// Global returns one of the specification's variables.
func Global(name string) Variable { return Variable{name, GlobalGUID} }

// Loader returns one of systemd-boot's variables.
func Loader(name string) Variable { return Variable{name, LoaderGUID} }

// File is the variable's name in efivarfs.
func (v Variable) File() string { return v.Name + "-" + v.GUID }

// Dir is a folder where efivarfs is mounted.
type Dir string

// Machine is the usual one.
const Machine Dir = "/sys/firmware/efi/efivars"

// Below returns the variables of the machine below root.
func Below(root string) Dir { return Dir(root) + Machine }

func (d Dir) path(v Variable) string { return filepath.Join(string(d), v.File()) }

// Read returns nothing for a variable that is not there.
func (d Dir) Read(v Variable) ([]byte, error) {
	data, err := os.ReadFile(d.path(v))
	return data[min(4, len(data)):], store.UnlessMissing(err) // the attributes come first
}

// Get is Read for a variable that counts as absent if it cannot be read.
func (d Dir) Get(v Variable) []byte {
	value, _ := d.Read(v)
	return value
}

// SecureBoot reports whether the firmware has verified this boot.
func (d Dir) SecureBoot() bool { return bytes.Equal(d.Get(Global("SecureBoot")), []byte{1}) }

// SetupMode reports whether the firmware would take any keys.
func (d Dir) SetupMode() bool { return bytes.Equal(d.Get(Global("SetupMode")), []byte{1}) }

// Wide returns text as UEFI has it: in UTF-16, with a zero at its end.
func Wide(text string) []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(text+"\x00"))) // it fails only for other types
	return data
}
