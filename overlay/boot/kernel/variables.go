//go:build linux

package kernel

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"kiln/internal/efivar"
)

const efivars = string(efivar.Machine)

// WriteVariables lets work change the UEFI variables. Without UEFI it does nothing.
func WriteVariables(work func(efivar.Dir) error) error {
	if _, err := os.Stat(efivars); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err := Mount("efivarfs", efivars, "efivarfs", 0, ""); err != nil {
		return err
	}
	return errors.Join(work(efivar.Machine), unix.Unmount(efivars, unix.MNT_DETACH))
}
