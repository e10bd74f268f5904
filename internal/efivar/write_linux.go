package efivar

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"kiln/internal/store"
)

// Set gives a variable a value that lasts.
func (d Dir) Set(v Variable, value []byte) error { return d.Write(v, Lasting, value) }

// Write is Set with other attributes.
func (d Dir) Write(v Variable, attributes uint32, data []byte) error {
	d.unprotect(v)
	f, err := os.OpenFile(d.path(v), os.O_WRONLY|os.O_CREATE, 0o600)
	if err == nil {
		_, err = f.Write(append(binary.LittleEndian.AppendUint32(nil, attributes), data...)) // it must be one write
		err = errors.Join(err, f.Close())
	}
	if err != nil {
		return fmt.Errorf("the firmware does not take its variable %s: %w", v.Name, err)
	}
	return nil
}

// Remove removes a variable, if it is there.
func (d Dir) Remove(v Variable) error {
	d.unprotect(v)
	return store.UnlessMissing(os.Remove(d.path(v)))
}

// unprotect takes away the flag by which efivarfs guards a variable against accidents. A failure shows in the write.
func (d Dir) unprotect(v Variable) {
	const immutable = 0x10 // FS_IMMUTABLE_FL
	store.ChangeFlags(d.path(v), 0, immutable)
}
